/* The job prolog and its guard. A failure here drains the node, so only its set-up can cause one.
 */
#include "node.h"

#include <string.h>
#include <sys/stat.h>

#include "guest/channel/protocol.h"
#include "guest/channel/scope.h"

#define OPTION_PREFIX "SPANK_STEE_"

static void record_slurm_facts(struct job *job)
{
    static const char *const facts[][2] = {
        {"id", "SLURM_JOB_ID"},
        {"uid", "SLURM_JOB_UID"},
        {"cluster", "SLURM_CLUSTER_NAME"},
        {"node", "SLURMD_NODENAME"},
        {"nodes", "SLURM_JOB_NUM_NODES"},
        {"restart", "SLURM_JOB_RESTART_COUNT"},
        {"het_job", "SLURM_HET_JOB_ID"},
        {"folder", "SLURM_JOB_WORK_DIR"},
        {"slurm_conf", "SLURM_CONF"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++)
        if (g_getenv(facts[i][1]))
            job_set(job, "job", facts[i][0], g_getenv(facts[i][1]));
    g_key_file_set_int64(job->record, "job", "started_us", g_get_real_time());
    g_key_file_set_integer(job->record, "job", "protocol", PROTOCOL_VERSION);
}

static void record_options(struct job *job)
{
    g_auto(GStrv) variables = g_listenv();
    for (char **variable = variables; *variable; variable++) {
        if (!g_regex_match_simple("^" OPTION_PREFIX "[A-Z_]+$", *variable, G_REGEX_DOLLAR_ENDONLY,
                                  0))
            continue;
        g_autofree char *name = g_ascii_strdown(*variable + strlen(OPTION_PREFIX), -1);
        job_set(job, "options", g_strdelimit(name, "_", '-'), g_getenv(*variable));
    }
}

bool run_prolog(struct job *job, GHashTable *, GError **error)
{
    if (!tear_down(job->id, error) || !job_configure(job, g_getenv("SLURM_JOB_PARTITION"), error))
        return false;
    record_slurm_facts(job);
    record_options(job);
    /* Without a record, as on a full disk, a protected job fails and any other runs. */
    g_autoptr(GError) unsaved = nullptr;
    if (g_mkdir_with_parents(TEE_RUNDIR, 0755) || mkdir(job->folder, 0711))
        fail_errno(&unsaved, "can't make %s", job->folder);
    if (unsaved || !job_save(job, &unsaved))
        g_printerr("%s\n", unsaved->message);
    return true;
}

/* Slurm runs the plugin's prolog first, and only warns if there is no plugin. */
bool run_guard(struct job *job, GHashTable *, GError **error)
{
    if (access(job->folder, F_OK) == 0)
        return true;
    if (!job_configure(job, g_getenv("SLURM_JOB_PARTITION"), error))
        return false;
    return !job_is_protected(job) ||
           fail(error,
                "the plugin left no %s; list spank_tee.so as required in plugstack.conf, "
                "or see slurmd's log for why it could not make it",
                job->folder);
}
