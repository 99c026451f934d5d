/* Variables by which our own parts speak to each other across a Slurm command. */
#pragma once

#include <string.h>

/* Set for a Slurm command that the host runs on a guest's behalf, to the shared part of /tmp. */
#define ENV_PROXIED "SLURM_TEE_PROXIED"
/* Before the name of a guest's variable that must not act on the host. The plugin takes it off. */
#define ENV_HELD_PREFIX "SLURM_TEE_HELD_"
/* The folder of an srun that was typed in a folder which only the guest has. */
#define ENV_GUEST_FOLDER "SLURM_TEE_GUEST_FOLDER"
/* Names an srun option that would make slurmstepd start the user's code on the host. */
#define ENV_HOST_OPTION "SLURM_TEE_HOST_OPTION"
/* Set by an srun that makes a job and names no memory for it. */
#define ENV_DEFAULT_MEMORY "SLURM_TEE_DEFAULT_MEMORY"

/* The commands that a guest may have run on the host. salloc is absent: it starts a shell. */
#define PROXIED_COMMANDS                                                                           \
    "sacct", "sacctmgr", "sbatch", "sbcast", "scancel", "scontrol", "sdiag", "sinfo", "sprio",     \
        "squeue", "sreport", "srun", "sshare", "sstat"
/* With those that the guest refuses. */
#define REPLACED_COMMANDS PROXIED_COMMANDS, "salloc", "sattach", "scrontab"

static inline bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return length > 0 && strncmp(path, folder, length) == 0 &&
           (!path[length] || path[length] == '/');
}

/* Whether the path means one file to the job and another to a Slurm command on the host. */
static inline bool is_private_path(const char *path, const char *shared_tmp)
{
    return is_within(path, "/dev/shm") || (is_within(path, "/tmp") && !is_within(path, shared_tmp));
}
