/*
 * Decides whether and how a step's tasks run, and prints that for the plugin as fields:
 *   refusal       no task runs, for this reason
 *   native        the partition runs tasks on the host anyway
 *   restart       the run of the job that the record is of; no task of another may start
 *   notice        a line for the user
 *   set, unset    changes to the tasks' environment
 *   prefix        a word to put before each task's command line
 *   small_pages   the tasks get no transparent huge pages
 */
#include "node.h"

#include <fcntl.h>
#include <inttypes.h>
#include <slurm/slurm.h>
#include <string.h>

#include "guest/channel/environment.h"
#include "guest/channel/protocol.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/common/backend.h"
#include "prolog-epilog/common/host.h"
#include "prolog-epilog/common/slurm.h"
#include "prolog-epilog/sealed/sealed.h"
#include "prolog-epilog/sgx/admission.h"

static const char *argument(GHashTable *arguments, const char *name)
{
    const char *value = g_hash_table_lookup(arguments, name);
    return value ? value : "";
}

static bool is_batch(GHashTable *arguments)
{
    return g_ascii_strtoull(argument(arguments, "step"), nullptr, 10) == SLURM_BATCH_SCRIPT;
}

/* Slurm sets a batch step's variables itself. Those of other steps are whatever srun was given. */
static char *find_partition(const struct job *job, GHashTable *arguments, GError **error)
{
    if (is_batch(arguments))
        return g_strdup(argument(arguments, "SLURM_JOB_PARTITION"));
    return slurm_job_fields(job, "%P", error);
}

static bool is_current(const struct job *job, GHashTable *arguments)
{
    const char *partition = argument(arguments, "SLURM_JOB_PARTITION");
    return !is_batch(arguments) || strcmp(partition, job_text(job, "job", "partition")) == 0;
}

static bool offers(const struct job *job, const char *list, const char *option, const char *wanted,
                   GError **error)
{
    g_auto(GStrv) offered =
        g_key_file_get_string_list(job->record, "partition", list, nullptr, nullptr);
    if (!*wanted || (offered && g_strv_contains((const char *const *)offered, wanted)))
        return true;
    return fail(error,
                "--%s=%s was asked for, but the job is in partition %s, whose protection is %s; "
                "give the option when you submit the job",
                option, wanted, job_text(job, "job", "partition"),
                job_text(job, "partition", "protection"));
}

/* The filter has checked the job's options, but it does not see a step's, or every variable. */
static bool check_options(const struct job *job, GHashTable *arguments, GError **error)
{
    const char *levels = is_sealed(job) ? "sealed_levels" : "levels";
    const char *const lists[][2] = {{"tee", "tee"}, {levels, "sensitivity"}};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        const char *list = lists[i][0], *option = lists[i][1];
        if (!offers(job, list, option, job_text(job, "options", option), error) ||
            !offers(job, list, option, argument(arguments, option), error))
            return false;
    }
    return true;
}

static bool check_supervised(const struct job *job, const struct backend *backend, bool recorded,
                             GError **error)
{
    if (!recorded)
        return fail(error,
                    "%s has no record of this run of the job: Slurm skipped the prolog, or "
                    "%s is full; submit the job again",
                    g_get_host_name(), TEE_RUNDIR);
    if (*job_text(job, "job", "het_job"))
        return fail(error, "a protected job can't be heterogeneous; submit each part as a job");
    if (job_number(job, "job", "nodes") > 1 && !backend->spans_nodes)
        return fail(error, "a job under %s runs on one node", backend->protection);
    /* A supervisor that failed to start has left a cause for the launcher to tell. */
    if (!*job_text(job, "job", "supervisor") && access(job_path(job, JOB_FAILURE), F_OK))
        return fail(error,
                    "%s started no supervisor for the job; slurm.conf needs "
                    "PrologFlags=Alloc,Contain without RunInJob, and %s needs room",
                    g_get_host_name(), TEE_RUNDIR);
    return true;
}

static bool check_release(const struct job *job, GHashTable *arguments, GError **error)
{
    if (g_ascii_strtoull(argument(arguments, "protocol"), nullptr, 10) != PROTOCOL_VERSION)
        return fail(error,
                    "%s has parts of different releases of slurm-tee; run `stee check` there",
                    g_get_host_name());
    return job_number(job, "job", "protocol") == PROTOCOL_VERSION ||
           fail(error, "the job began under a release of slurm-tee that the one now installed "
                       "can't start steps for; submit it again");
}

static bool check_hardware(const struct job *job, const struct backend *backend, GError **error)
{
    return !backend->cpu_flag || job_is_emulated(job) ||
           host_has_cpu_flag("/", backend->cpu_flag) ||
           fail(error, "%s is not active on %s; check its firmware and kernel settings",
                backend->protection, g_get_host_name());
}

static bool is_first_step(const struct job *job)
{
    AUTO_CLOSE int mark =
        open(job_path(job, JOB_ANNOUNCED), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return mark >= 0 || errno != EEXIST;
}

static void describe_tasks(const struct job *job, const struct backend *backend,
                           GHashTable *arguments, struct buffer *out)
{
    /* A job may have inherited these from the one that submitted it. */
    field_put(out, "unset", "SLURM_TEE_KIND");
    field_put(out, "unset", "SLURM_TEE_PROTECTION");
    field_put(out, "unset", ENV_DEFAULT_MEMORY);
    if (job_is_protected(job))
        field_put(out, "set", "SLURM_TEE_PROTECTION=%s", job_protection(job));
    bool announce = is_first_step(job);
    if (job_is_emulated(job) && announce)
        field_put(out, "notice", "NOT PROTECTED: this cluster only emulates %s",
                  backend->protection);
    if (*job_text(job, "options", "tee-profile"))
        field_put(out, "small_pages", "1");
    if (!backend->kind)
        return;
    if (is_batch(arguments))
        field_put(out, "restart", "%" PRIu64, job_number(job, "job", "restart"));
    field_put(out, "set", "SLURM_TEE_KIND=%s", backend->kind);
    /* Otherwise each step would ask for the job's one key slot, and they would take turns. */
    field_put(out, "set", "SLURM_GRES=none");
    /* The filter's figure passes for the user's, and Slurm 24.11 then refuses overlapping steps. */
    if (*argument(arguments, ENV_DEFAULT_MEMORY))
        field_put(out, "unset", "SLURM_MEM_PER_CPU");
    field_put(out, "prefix", "%s", is_sealed(job) ? CARRIER : backend->launcher);
    field_put(out, "prefix", "%s", job->folder);
    field_put(out, "prefix", "%s", argument(arguments, "step"));
    if (is_sealed(job))
        field_put(out, "prefix", "%s", sealed_bundle(job));
    else
        describe_container(job, backend, arguments, announce, out);
}

static bool decide(struct job *job, GHashTable *arguments, struct buffer *out, GError **error)
{
    bool recorded = job_load(job, nullptr) && is_current(job, arguments);
    if (!recorded) {
        g_autofree char *partition = find_partition(job, arguments, error);
        if (!partition || !job_configure(job, partition, error))
            return false;
    }
    const struct backend *backend = backend_of(job, error);
    if (!backend)
        return false;
    if (!backend->kind)
        field_put(out, "native", "1");
    const char *host_option = argument(arguments, ENV_HOST_OPTION);
    if (backend->kind && *host_option && !is_batch(arguments))
        return fail(error, "--%s would run on the host, unprotected; put it in the step's command",
                    host_option);
    if (!check_options(job, arguments, error) || !check_hardware(job, backend, error) ||
        (backend->kind && !check_supervised(job, backend, recorded, error)) ||
        (backend->kind && !check_release(job, arguments, error)) ||
        !check_container(job, backend, arguments, error) ||
        !check_sealing(job, argument(arguments, "tee-sealed"), error))
        return false;
    describe_tasks(job, backend, arguments, out);
    return true;
}

bool run_admit(struct job *job, GHashTable *arguments, GError **error)
{
    struct buffer out = {};
    g_autoptr(GError) refusal = nullptr;
    if (!decide(job, arguments, &out, &refusal))
        field_put(&out, "refusal", "%s", refusal ? refusal->message : "the node can't admit it");
    bool printed = write_all(STDOUT_FILENO, out.data, buffer_size(&out));
    buffer_free(&out);
    return printed || fail_errno(error, "can't print the verdict");
}
