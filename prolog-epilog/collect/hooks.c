#include "hooks.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"
#include "kinds.h"
#include "prolog-epilog/common/cgroup.h"
#include "tally.h"

#define COLLECT TEE_LIBEXECDIR "/collect"
#define CGROUPS "/sys/fs/cgroup"
constexpr int PATIENCE_MS = 3000;

static void await_hangup(int fd)
{
    if (fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS) == 0)
        g_printerr("tee: going on without the collector, which is slow to answer\n");
}

/* Returns a pipe that the program closes when it need no longer be waited for. */
static int spawn(const struct job *job, const char *verb, int input, GSpawnFlags flags)
{
    const char *argv[] = {COLLECT, verb, job->id, nullptr};
    g_autoptr(GError) error = nullptr;
    int output = -1;
    /* Without these, GLib forks twice and goes through every descriptor. */
    flags |= G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_LEAVE_DESCRIPTORS_OPEN | G_SPAWN_CLOEXEC_PIPES;
    if (!g_spawn_async_with_pipes_and_fds(nullptr, argv, nullptr, flags, nullptr, nullptr, input,
                                          -1, -1, nullptr, nullptr, 0, nullptr, nullptr, &output,
                                          nullptr, &error))
        g_printerr("tee: %s\n", error->message);
    return output;
}

/* This process's cgroup in the hierarchy that has the perf_event controller, under cgroup v1. */
static char *own_perf_cgroup()
{
    bool mounted = access(CGROUPS "/perf_event/tasks", F_OK) == 0;
    g_autofree char *membership = nullptr;
    g_autoptr(GMatchInfo) match = nullptr;
    g_autoptr(GRegex) line =
        g_regex_new(mounted ? ":perf_event:(.*)" : "^0::(.*)", G_REGEX_MULTILINE, 0, nullptr);
    if (!g_file_get_contents("/proc/self/cgroup", &membership, nullptr, nullptr) ||
        !g_regex_match(line, membership, 0, &match))
        return nullptr;
    g_autofree char *path = g_match_info_fetch(match, 1);
    return g_build_filename(CGROUPS, mounted ? "perf_event" : "unified", path, nullptr);
}

/* Under cgroup v1 Slurm makes no cgroup that events can be counted by, so we copy v2's layout. */
static void make_perf_cgroup(struct job *job)
{
    g_autofree char *parent = own_perf_cgroup();
    if (!parent)
        return;
    g_autofree char *folder = g_strdup_printf("%s/tee_%d_job_%s", parent, getpid(), job->id);
    g_autofree char *own = g_build_filename(folder, "tee", nullptr);
    g_autofree char *listed = g_key_file_get_value(job->record, "job", "cgroups", nullptr);
    g_autofree char *longer = g_strconcat(listed, own, ";", nullptr);
    g_key_file_set_value(job->record, "job", "cgroups", longer);
    if (job_save(job, nullptr) && mkdir(folder, 0755) == 0 &&
        cgroup_enter((char *[]){own, nullptr}, nullptr) &&
        symlink(folder, job_path(job, JOB_COUNTED)))
        g_printerr("tee: can't link to %s: %s\n", folder, g_strerror(errno));
}

void collect_start(struct job *job)
{
    bool syscalls = counts_syscalls(job);
    if ((syscalls || kind_of(job) == GUEST) && access(CGROUPS "/cgroup.controllers", F_OK))
        make_perf_cgroup(job);
    mode_t mask = umask(077);
    AUTO_CLOSE int listener = unix_listen(job_path(job, JOB_COLLECTOR));
    umask(mask);
    AUTO_CLOSE int ready =
        listener < 0 ? -1 : spawn(job, "watch", listener, G_SPAWN_STDERR_TO_DEV_NULL);
    /* Only these counters must be open before a task starts. A guest takes longer than its own. */
    if (syscalls)
        await_hangup(ready);
}

void collect_stop(const struct job *job)
{
    AUTO_CLOSE int collector = unix_connect(job_path(job, JOB_COLLECTOR));
    await_hangup(collector);
}

void collect_finish(const struct job *job)
{
    if (!*job_text(job, "job", "partition"))
        return; /* there is no such run */
    AUTO_CLOSE int done = spawn(job, "finish", -1, 0);
    await_hangup(done);
}
