/* supervisor JOB_ID, or supervisor domain ... */
#include "supervisor.h"

#include <signal.h>
#include <string.h>

#include "prolog-epilog/common/backend.h"

static const struct {
    const char *kind;
    bool (*start)(struct supervisor *supervisor, GError **error);
} kinds[] = {
    {"sev", sev_start},
    {"sgx", sgx_start},
};

static bool supervise(struct supervisor *supervisor, GError **error)
{
    if (!job_load(supervisor->job, error))
        return false;
    const struct backend *backend = backend_of(supervisor->job, error);
    for (size_t i = 0; backend && i < G_N_ELEMENTS(kinds); i++)
        if (g_strcmp0(kinds[i].kind, backend->kind) == 0)
            return kinds[i].start(supervisor, error) && watch_parts(supervisor, error);
    return backend && fail(error, "a job under %s has no supervisor", backend->protection);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "domain") == 0)
        return sev_print_domain(argc - 1, argv + 1);
    g_autoptr(Job) job = job_new(argv[1], nullptr);
    if (!job) {
        g_printerr("This program is for slurm-tee's plugin to start. See also: %s domain --help\n",
                   argv[0]);
        return 2;
    }
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);

    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(g_free);
    struct supervisor supervisor = {
        .job = job, .started_ms = monotonic_ms(), .console = -1, .parts = parts};
    g_autoptr(GError) error = nullptr;
    if (supervise(&supervisor, &error))
        return 0;
    job_note_failure(job, error->message);
    if (supervisor.tell_others && !supervisor.meeting)
        supervisor.tell_others(&supervisor, error->message);
    return 1;
}
