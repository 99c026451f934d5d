/* In the extern step: starts the job's collector and supervisor, and does not wait for them. */
#include "node.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "guest/channel/protocol.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/collect/hooks.h"
#include "prolog-epilog/common/backend.h"
#include "prolog-epilog/common/cgroup.h"

#define SUPERVISOR TEE_LIBEXECDIR "/supervisor"

static bool enter_cgroup(struct job *job, GError **error)
{
    g_autofree char *membership = nullptr;
    if (!g_file_get_contents("/proc/self/cgroup", &membership, nullptr, error))
        return false;
    g_auto(GStrv) folders = cgroup_folders("/", membership, job->id, error);
    if (!folders)
        return false;
    /* Recorded first, so that the epilog removes whatever comes of it. */
    g_key_file_set_string_list(job->record, "job", "cgroups", (const char *const *)folders,
                               g_strv_length(folders));
    if (!job_save(job, error) || !cgroup_enter(folders, error))
        return false;

    /* slurmstepd may be bound to other CPUs than the job's, and is shielded from the OOM killer. */
    cpu_set_t all[CPU_MASK_BITS / CPU_SETSIZE];
    memset(all, 0xff, sizeof all);
    return (sched_setaffinity(0, sizeof all, all) == 0 &&
            write_text("/proc/self/oom_score_adj", "0")) ||
           fail_errno(error, "can't leave slurmstepd's settings behind");
}

[[noreturn]] static void become_supervisor(const struct job *job, int lock, int listener)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    int sources[] = {nothing, nothing, nothing, lock, listener};
    static_assert(SUPERVISOR_LOCK_FD == 3 && SUPERVISOR_SOCKET_FD == 4);
    place_fds(sources, COUNT_OF(sources));
    setsid();
    if (chdir("/") == 0)
        execve(SUPERVISOR, (char *[]){SUPERVISOR, job->id, nullptr}, (char *[]){nullptr});
    g_autofree char *cause = g_strconcat("can't run " SUPERVISOR ": ", g_strerror(errno), nullptr);
    job_note_failure(job, cause);
    _exit(1);
}

static bool start_supervisor(struct job *job, GError **error)
{
    if (job_is_trial(job)) {
        job_set(job, "allocation", "nodes", "1"); /* so that nobody asks Slurm */
        if (!job_save(job, error))
            return false;
    } else if (enter_cgroup(job, error)) {
        collect_start(job);
    } else {
        return false;
    }
    /* Relays queue on the socket while the guest boots. */
    uid_t user = job_number(job, "job", "uid");
    umask(077);
    AUTO_CLOSE int lock = open(job_path(job, JOB_LOCK), O_RDONLY | O_CREAT | O_CLOEXEC, 0400);
    AUTO_CLOSE int listener = unix_listen(job_path(job, JOB_SOCKET));
    if (lock < 0 || listener < 0 || flock(lock, LOCK_EX | LOCK_NB) || fchown(lock, user, 0) ||
        chown(job_path(job, JOB_SOCKET), user, 0))
        return fail_errno(error, "can't set up %s", job->folder);

    /* As the first process of a PID namespace, it takes all others with it, however it ends. */
    pid_t supervisor = unshare(CLONE_NEWPID) ? -1 : fork();
    if (supervisor == 0)
        become_supervisor(job, lock, listener);
    if (supervisor < 0)
        return fail_errno(error, "can't start the supervisor");
    g_key_file_set_integer(job->record, "job", "supervisor", supervisor);
    return job_save(job, error);
}

bool run_start(struct job *job, GHashTable *arguments, GError **error)
{
    if (!job_load(job, nullptr))
        return true; /* for `admit` to deal with */
    static const char *const facts[] = {"uid", "gid", "groups", "memory_mib"};
    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++) {
        const char *value = g_hash_table_lookup(arguments, facts[i]);
        if (!value)
            return fail(error, "the plugin is from another release: it gave no %s", facts[i]);
        job_set(job, "job", facts[i], value);
    }
    const struct backend *backend = backend_of(job, nullptr);
    if (!backend || !backend->kind) {
        if (!enter_cgroup(job, nullptr))
            return job_save(job, error);
        collect_start(job);
        return true;
    }
    if (start_supervisor(job, error))
        return true;
    job_note_failure(job, (*error)->message);
    return false;
}
