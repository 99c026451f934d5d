/* Variables by which our own parts speak to each other across a Slurm command. */
#pragma once

/* Set for a Slurm command that the host runs on a guest's behalf. */
#define ENV_PROXIED "SLURM_TEE_PROXIED"
/* Before the name of a guest's variable that must not act on the host. The plugin takes it off. */
#define ENV_HELD_PREFIX "SLURM_TEE_HELD_"
/* The folder of an srun that was typed in a folder which only the guest has. */
#define ENV_GUEST_FOLDER "SLURM_TEE_GUEST_FOLDER"
/* Names an srun option that would make slurmstepd start the user's code on the host. */
#define ENV_HOST_OPTION "SLURM_TEE_HOST_OPTION"

/* The commands that a guest may have run on the host. salloc is absent: it starts a shell. */
#define PROXIED_COMMANDS                                                                           \
    "sacct", "sacctmgr", "sbatch", "sbcast", "scancel", "scontrol", "sdiag", "sinfo", "sprio",     \
        "squeue", "sreport", "srun", "sshare", "sstat"
