#include "admission.h"

#include <inttypes.h>
#include <string.h>

#include "container.h"
#include "epc.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/common/slurm.h"

/* In the job's folder, and root's: "yes" or "no", for whether its account or QOS has a minimum. */
#define JOB_MINIMUM "minimum"

static bool is_in_guest(const struct job *job, const struct backend *backend)
{
    return backend->kind && !backend->has_enclaves && *job_text(job, "options", "tee-image");
}

static bool is_level(const char *level)
{
    return level && *level && strcmp(level, "none") != 0;
}

static bool is_listed(const struct job *job, const char *list, const char *name)
{
    g_auto(GStrv) names =
        g_key_file_get_string_list(job->record, "cluster", list, nullptr, nullptr);
    g_autofree char *lower = g_ascii_strdown(name, -1);
    return names && g_strv_contains((const char *const *)names, lower);
}

static bool may_have_minimum(const struct job *job)
{
    return *job_text(job, "cluster", "sensitive_accounts") ||
           *job_text(job, "cluster", "sensitive_qos");
}

/* A step's variables are the user's to set, and the prolog is not told the QOS. */
static bool learn_minimum(const struct job *job, GError **error)
{
    if (!may_have_minimum(job) || is_level(job_text(job, "options", "sensitivity")) ||
        access(job_path(job, JOB_MINIMUM), F_OK) == 0)
        return true;
    g_autofree char *qos = slurm_job_fields(job, "%q|%a", error);
    if (!qos) {
        g_prefix_error(error, "can't tell whether the job's account or QOS has a minimum level, "
                              "so try again: ");
        return false;
    }
    char *account = strchr(qos, '|');
    if (!account)
        return fail(error, "squeue did not print the job's QOS and account");
    *account++ = '\0';
    bool has =
        is_listed(job, "sensitive_accounts", account) || is_listed(job, "sensitive_qos", qos);
    return job_write(job, JOB_MINIMUM, has ? "yes" : "no", 0, error);
}

static bool has_minimum(const struct job *job)
{
    g_autofree char *learnt = nullptr;
    g_file_get_contents(job_path(job, JOB_MINIMUM), &learnt, nullptr, nullptr);
    return may_have_minimum(job) && g_strcmp0(learnt, "no") != 0;
}

/* A step can add a level, but not take the job's away. */
static bool is_sensitive(const struct job *job, GHashTable *arguments)
{
    return is_level(job_text(job, "options", "sensitivity")) ||
           is_level(g_hash_table_lookup(arguments, "sensitivity")) || has_minimum(job);
}

bool check_container(const struct job *job, const struct backend *backend, GHashTable *arguments,
                     GError **error)
{
    const char *jobs = job_text(job, "options", "tee-image");
    const char *steps = g_hash_table_lookup(arguments, "tee-image");
    if (!backend->kind && (*jobs || steps))
        return fail(error, "--tee-image needs an SGX or SEV partition, and %s is neither",
                    job_text(job, "job", "partition"));
    if (steps && strcmp(steps, *jobs ? jobs : job_text(job, "partition", "image")) != 0)
        return fail(error,
                    "--tee-image=%.200s is not the job's image; a job has one container, so give "
                    "the option when you submit it",
                    steps);
    if (backend->has_enclaves)
        return learn_minimum(job, error);
    if (!is_in_guest(job, backend) || access(job_path(job, JOB_USERS_RECORD), F_OK) == 0)
        return true;
    g_autofree char *record = g_key_file_to_data(job->record, nullptr, nullptr);
    return job_write(job, JOB_USERS_RECORD, record, job_number(job, "job", "uid"), error);
}

static void put_notices(const struct job *job, struct buffer *out)
{
    field_put(out, "notice",
              "the script and its shell run outside the enclave; only programs that were built for "
              "SCONE or Gramine enter one");
    uint64_t real = epc_bytes("/") >> 20, stated = job_number(job, "partition", "epc");
    if (real > 0 && real < stated)
        field_put(out, "notice",
                  "warning: %s has %" PRIu64 " MiB of EPC, but tee.conf says %" PRIu64
                  ", so jobs can page each other out; tell the administrator",
                  g_get_host_name(), real, stated);
}

void describe_container(const struct job *job, const struct backend *backend, GHashTable *arguments,
                        bool announce, struct buffer *out)
{
    if (is_in_guest(job, backend)) {
        field_put(out, "prefix", ENTER_PROGRAM);
        field_put(out, "prefix", "%s", job->folder);
        field_put(out, "prefix", "%s", (char *)g_hash_table_lookup(arguments, "step"));
    } else if (!backend->has_enclaves) {
        return;
    }
    field_put(out, "prefix", "%s", backend->has_enclaves ? "host" : "guest");
    field_put(out, "prefix", "%s", is_sensitive(job, arguments) ? "sensitive" : "ordinary");
    if (announce && backend->has_enclaves)
        put_notices(job, out);
}
