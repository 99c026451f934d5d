/* The job epilog: ends whatever is left of the job, and removes its state. */
#include "node.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/collect/hooks.h"
#include "prolog-epilog/common/cgroup.h"

/* For killed tasks to write back what they had mapped. */
constexpr int STOP_MS = 20 * 1000;

static void stop_supervisor(const struct job *job)
{
    AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, job_number(job, "job", "supervisor"), 0);
    AUTO_CLOSE int lock = open(job_path(job, JOB_LOCK), O_RDONLY | O_CLOEXEC);
    /* While the lock is held, the number is still the supervisor's. */
    if (process >= 0 && lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK &&
        syscall(SYS_pidfd_send_signal, process, SIGTERM, nullptr, 0) == 0)
        poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, STOP_MS);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

bool tear_down(const char *job_id, GError **error)
{
    g_autoptr(Job) job = job_new(job_id, error);
    if (!job)
        return false;
    job_load(job, nullptr);
    collect_stop(job);
    stop_supervisor(job);
    if (!job_is_trial(job))
        collect_finish(job);
    g_auto(GStrv) cgroups =
        g_key_file_get_string_list(job->record, "job", "cgroups", nullptr, nullptr);
    if (cgroups && !cgroup_remove(cgroups, error))
        return false;
    return nftw(job->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
           errno == ENOENT || fail_errno(error, "can't remove %s", job->folder);
}

bool run_epilog(struct job *job, GHashTable *, GError **error)
{
    return tear_down(job->id, error);
}
