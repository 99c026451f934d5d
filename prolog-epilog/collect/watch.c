/* The collector: one for each job and node, in the job's `tee` cgroup, until the epilog. */
#include "collect.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include "counter.h"
#include "epc.h"
#include "figures.h"
#include "guest/channel/scope.h"
#include "hooks.h"
#include "kinds.h"
#include "kvm.h"
#include "placement.h"
#include "profiler.h"
#include "prolog-epilog/sev/shape.h"
#include "usage.h"

#define SYSCALL "raw_syscalls/sys_enter"
constexpr int SHORTEST_PAUSE_MS = 20;
constexpr int LONGEST_PAUSE_MS = 1000;
/* However large the job, sampling takes no more than this share of one CPU. */
constexpr int PAUSE_PER_WORK = 500;

static struct {
    const struct job *job;
    enum kind kind;
    GKeyFile *figures;
    struct job_cgroups cgroups;
    struct memory_split memory;
    struct layout *layout;
    GArray *nodes;
    struct exits *exits;
    struct epc_faults faults;
    struct counter *syscalls, *own_syscalls;
} watch;

/* Takes over the error, for the epilog to log. */
static void note_problem(GError **error)
{
    if (*error)
        g_key_file_set_string(watch.figures, NOTES, "problem", (*error)->message);
    g_clear_error(error);
}

static void open_counters()
{
    const struct job *job = watch.job;
    const char *counted = watch.cgroups.unified ? watch.cgroups.memory : job_path(job, JOB_COUNTED);
    AUTO_CLOSE int whole = open(counted, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int own = openat(whole, "tee", O_RDONLY | O_CLOEXEC);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    GError *error = nullptr;
    if (watch.kind == GUEST)
        watch.exits = exits_open("/sys", own, __builtin_cpu_is("amd"),
                                 job_is_emulated(job) ? nullptr : &error);
    if (watch.kind == ENCLAVE)
        epc_open(&watch.faults, "/sys", whole, EPC_RELOAD_SYMBOL);
    if (counts_syscalls(job)) {
        watch.syscalls = counter_of_tracepoint("/sys", whole, SYSCALL, nullptr, &error);
        watch.own_syscalls = counter_of_tracepoint("/sys", own, SYSCALL, nullptr, nullptr);
    }
    note_problem(&error);
    g_key_file_set_int64(watch.figures, NOTES, "counting_since_us", g_get_real_time());
}

/* A job without a guest has no size here, and so only the nodes of its CPUs. */
static void note_layout()
{
    if (watch.kind == GUEST)
        job_memory(watch.job, &watch.memory, nullptr);
    const struct layout *layout = watch.layout = job_layout(watch.job, watch.memory.guest_mib);
    watch.nodes = g_array_new(FALSE, FALSE, sizeof(unsigned));
    for (unsigned i = 0; i < layout->share_count; i++)
        g_array_append_val(watch.nodes, layout->shares[i].node);
    g_key_file_set_uint64(watch.figures, NOTES, "cpus", layout->cpus->len);
    g_key_file_set_uint64(watch.figures, NOTES, "numa_nodes", layout->share_count);
    g_key_file_set_string(watch.figures, NOTES, "numa_policy", layout->policy);
}

static void check_placement()
{
    static bool warned;
    g_autofree char *warning =
        warned ? nullptr : placement_warning(watch.figures, watch.layout, watch.memory.guest_mib);
    if (warning)
        warned = job_write(watch.job, JOB_WARNING, warning, job_number(watch.job, "job", "uid"),
                           nullptr);
}

static void sample_guest()
{
    g_autofree char *own = g_build_filename(watch.cgroups.memory, "tee", nullptr);
    placement_sample(own, "/proc", watch.nodes, watch.figures);
    check_placement();
    if (watch.exits)
        exits_sample(watch.exits, watch.figures);
}

static void sample_host()
{
    struct tally ended = tally_read(watch.job->folder);
    usage_sample(&watch.cgroups, "/proc", &ended, watch.figures);
    epc_sample(&watch.faults, watch.figures);
    if (watch.syscalls && watch.own_syscalls) {
        /* Ours and the profiler's are not the job's. */
        uint64_t all = counter_read(watch.syscalls), own = counter_read(watch.own_syscalls);
        figure_set(watch.figures, "usage.syscalls", all - MIN(own, all), "tracepoint");
    }
}

static bool save(GError **error)
{
    g_autofree char *text = g_key_file_to_data(watch.figures, nullptr, nullptr);
    return job_write(watch.job, JOB_FIGURES, text, 0, error);
}

/* Every sample is saved, so that little is lost if the collector is killed. */
static bool sample_and_save(GError **error)
{
    g_key_file_set_int64(watch.figures, NOTES, "counted_until_us", g_get_real_time());
    (watch.kind == GUEST ? sample_guest : sample_host)();
    return save(error);
}

static void sample_until_called()
{
    int64_t started_us = g_get_monotonic_time();
    int64_t pause_ms = SHORTEST_PAUSE_MS;
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, (int)pause_ms) <= 0) {
        clock_t before = clock();
        sample_and_save(nullptr);
        int64_t least_ms = (clock() - before) * PAUSE_PER_WORK * 1000 / CLOCKS_PER_SEC;
        /* A short job needs its samples sooner. */
        int64_t tenth_ms = (g_get_monotonic_time() - started_us) / 1000 / 10;
        pause_ms = MAX(least_ms, CLAMP(tenth_ms, SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS));
    }
}

bool watch_job(const struct job *job, GError **error)
{
    setsid();
    watch.job = job;
    watch.kind = kind_of(job);
    watch.figures = g_key_file_new();
    g_auto(GStrv) own = g_key_file_get_string_list(job->record, "job", "cgroups", nullptr, nullptr);
    if (chdir("/") || !job_cgroups_find(&watch.cgroups, own)) {
        g_key_file_set_string(watch.figures, NOTES, "problem", "the job has no memory cgroup");
        return save(error);
    }
    note_layout();
    open_counters();
    dup2(STDERR_FILENO, STDOUT_FILENO); /* tasks may start */

    struct profiler profiler;
    GError *problem = nullptr;
    bool profiling = watch.kind == NATIVE && *job_text(job, "options", "tee-profile") &&
                     profiler_start(&profiler, job, watch.cgroups.memory, &problem);
    note_problem(&problem);
    sample_until_called();

    /* Closed before we exit, since the kernel takes a while to remove the counters. */
    AUTO_CLOSE int epilog = accept4(STDIN_FILENO, nullptr, nullptr, SOCK_CLOEXEC);
    if (profiling)
        profiler_finish(&profiler, watch.figures);
    g_key_file_set_boolean(watch.figures, NOTES, "out_of_memory",
                           usage_ran_out_of_memory(&watch.cgroups));
    return sample_and_save(error);
}
