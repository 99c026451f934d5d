/* The epilog's part: one observation, from whatever was left in the job's folder. */
#include "collect.h"

#include <unistd.h>

#include "figures.h"
#include "hooks.h"
#include "observation.h"
#include "spool.h"

static GKeyFile *load(const struct job *job, const char *name)
{
    GKeyFile *file = g_key_file_new();
    g_key_file_load_from_file(file, job_path(job, name), 0, nullptr);
    return file;
}

bool finish_job(const struct job *job, GError **error)
{
    g_autoptr(GKeyFile) figures = load(job, JOB_FIGURES);
    g_autoptr(GKeyFile) facts = load(job, JOB_FACTS);
    const char *status = g_getenv("SLURM_JOB_EXIT_CODE");
    struct run run = {.kind = kind_of(job),
                      .tally = tally_read(job->folder),
                      .figures = figures,
                      .facts = facts,
                      .unsupervised = access(job_path(job, JOB_FAILURE), F_OK) == 0,
                      .slurm_status = status ? (int)g_ascii_strtoll(status, nullptr, 10) : 0};
    g_autofree char *problem = g_key_file_get_string(figures, NOTES, "problem", nullptr);
    if (problem)
        g_printerr("tee: job %s's observation is incomplete: %s\n", job->id, problem);

    conclude_figures(&run);
    g_autofree char *id = observation_id(job);
    g_autofree char *text = observation_json(job, &run, "/");
    return spool_add(TEE_STATEDIR "/spool", job_number(job, "telemetry", "spool_limit"), id, text,
                     error);
}
