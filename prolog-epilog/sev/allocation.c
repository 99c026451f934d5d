/* What Slurm tells no prolog or plugin about a job. */
#include "sev.h"

#include <string.h>

#include "prolog-epilog/common/host.h"
#include "prolog-epilog/common/slurm.h"

constexpr int RETRY_MS = 1000;

enum { TMP_MIB, CPUS, NODES, NODE_LIST, JOB_FIELDS };
enum { NAME, HOST, ADDRESS, SHARING, NODE_FIELDS };

static void add_to(struct job *job, const char *key, const char *item)
{
    g_autofree char *before = g_key_file_get_value(job->record, "allocation", key, nullptr);
    g_autofree char *after = g_strconcat(before ? before : "", item, ";", nullptr);
    g_key_file_set_value(job->record, "allocation", key, after);
}

/* On Zen 1 and 2, a thread that idles in a guest can steer its sibling's returns on the host. */
static bool could_keep_cores(char **fields)
{
    uint64_t cores = plan.layout->cpus->len / plan.layout->threads;
    /* Without ConstrainCores, this process may use more cores than the job was given. */
    bool confined =
        cores * strtoull(fields[NODES], nullptr, 10) <= strtoull(fields[CPUS], nullptr, 10);
    return plan.kvm && plan.layout->whole_cores && confined &&
           !(plan.layout->threads > 1 && host_has_cpu_bug("/", "smt_rsb"));
}

static bool ask_about_nodes(struct job *job, char **job_fields, GError **error)
{
    const char *argv[] = {"sinfo",       "--noheader",
                          "--Node",      "--format=%N %n %o %h",
                          "--partition", job_text(job, "job", "partition"),
                          "--nodes",     job_fields[NODE_LIST],
                          nullptr};
    g_auto(GStrv) lines = slurm_ask(job, argv, error);
    if (!lines)
        return false;
    if (g_strv_length(lines) != strtoull(job_fields[NODES], nullptr, 10))
        return fail(error, "sinfo does not list the nodes %s", job_fields[NODE_LIST]);
    for (int rank = 0; lines[rank]; rank++) {
        g_auto(GStrv) fields = g_strsplit(lines[rank], " ", NODE_FIELDS);
        if (g_strv_length(fields) != NODE_FIELDS)
            return fail(error, "can't read sinfo's line \"%s\"", lines[rank]);
        add_to(job, "names", fields[NAME]);
        add_to(job, "hosts", fields[HOST]);
        add_to(job, "addresses", fields[ADDRESS]);
        if (strcmp(fields[NAME], job_text(job, "job", "node")) != 0)
            continue;
        bool unshared = !strcmp(fields[SHARING], "NO") || !strcmp(fields[SHARING], "EXCLUSIVE");
        g_key_file_set_integer(job->record, "allocation", "rank", rank);
        g_key_file_set_boolean(job->record, "allocation", "exclusive",
                               unshared && could_keep_cores(job_fields));
    }
    return true;
}

static bool ask_once(struct job *job, GError **error)
{
    g_key_file_remove_group(job->record, "allocation", nullptr);
    g_autofree char *line = slurm_job_fields(job, "%d %C %D %N", error);
    g_auto(GStrv) fields = line ? g_strsplit(line, " ", JOB_FIELDS) : nullptr;
    if (!fields)
        return false;
    if (g_strv_length(fields) != JOB_FIELDS)
        return fail(error, "can't read squeue's line \"%s\"", line);
    g_key_file_set_uint64(job->record, "allocation", "scratch_mib",
                          strtoull(fields[TMP_MIB], nullptr, 10));
    job_set(job, "allocation", "nodes", fields[NODES]);
    return !(has_peers(job) || could_keep_cores(fields)) || ask_about_nodes(job, fields, error);
}

bool ask_allocation(struct job *job, int64_t deadline_ms, GError **error)
{
    if (g_key_file_has_group(job->record, "allocation"))
        return true;
    /* The controller may be restarting. */
    while (!ask_once(job, error)) {
        if (monotonic_ms() > deadline_ms || is_called_off(RETRY_MS))
            return false;
        g_clear_error(error);
    }
    return true;
}
