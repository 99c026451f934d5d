/*
 * Routes each of Slurm's hooks to the file for its context.
 *
 * A hook fails with -1: before Slurm 25.05, the positive ESPANK_ERROR lets the job run.
 */
#include "plugin.h"

#include "guest/channel/release.h"

SPANK_PLUGIN(tee, 1)
RELEASE_STAMP(" for Slurm " TEXT_OF(SLURM_VERSION_NUMBER));

static bool is_submitting()
{
    return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    if (is_submitting() && submit_init())
        return -1;
    return is_submitting() || spank_context() == S_CTX_REMOTE ? options_register(spank) : 0;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    if (spank_context() == S_CTX_REMOTE)
        step_post_opt(spank);
    return is_submitting() ? submit_post_opt(spank) : 0;
}

int slurm_spank_job_prolog(spank_t spank, int argc, char **argv)
{
    return run_helper((char *[]){NODE_PROGRAM, "prolog", nullptr}, nullptr, 0) ? 0 : -1;
}

int slurm_spank_user_init(spank_t spank, int argc, char **argv)
{
    return step_user_init(spank);
}

int slurm_spank_task_post_fork(spank_t spank, int argc, char **argv)
{
    step_post_fork(spank);
    return 0;
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    return step_task_init(spank);
}

int slurm_spank_task_exit(spank_t spank, int argc, char **argv)
{
    telemetry_task_exited(spank);
    return 0;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    if (spank_context() == S_CTX_REMOTE)
        telemetry_step_ended(spank);
    return 0;
}

/* A failure here would drain the node. */
int slurm_spank_job_epilog(spank_t spank, int argc, char **argv)
{
    run_helper((char *[]){NODE_PROGRAM, "epilog", nullptr}, nullptr, 0);
    return 0;
}
