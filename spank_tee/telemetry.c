/* Tells the job's tally what only slurmstepd sees. */
#include "plugin.h"

#include <slurm/slurm.h>
#include <stdio.h>

#include "prolog-epilog/collect/tally.h"

static const char *job_folder(spank_t spank)
{
    static char folder[sizeof TEE_RUNDIR "/job-4294967295"];
    snprintf(folder, sizeof folder, TEE_RUNDIR "/job-%u", item(spank, S_JOB_ID));
    return folder;
}

void telemetry_task_started(spank_t spank, bool refused)
{
    struct step_facts step = {.array_id = item(spank, S_JOB_ARRAY_ID),
                              .array_task = item(spank, S_JOB_ARRAY_TASK_ID),
                              .is_script = item(spank, S_JOB_STEPID) == SLURM_BATCH_SCRIPT,
                              .refused = refused};
    /* For any other step, Slurm takes these from whatever environment srun had. */
    step.in_array = step.is_script && step.array_task != NO_VAL;
    spank_getenv(spank, "SLURM_JOB_NAME", step.name, sizeof step.name);
    pid_t task;
    if (spank_get_item(spank, S_TASK_PID, &task) == ESPANK_SUCCESS)
        tally_task_started(job_folder(spank), &step, task);
}

void telemetry_task_exited(spank_t spank)
{
    int status;
    if (spank_get_item(spank, S_TASK_EXIT_STATUS, &status) == ESPANK_SUCCESS)
        tally_task_exited(job_folder(spank), status);
}

void telemetry_step_ended(spank_t spank)
{
    if (item(spank, S_JOB_STEPID) == SLURM_EXTERN_CONT)
        tally_job_terminated(job_folder(spank));
}
