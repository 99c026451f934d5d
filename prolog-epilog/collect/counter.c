#include "counter.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

constexpr int MAX_CPUS = 8192;

/* The kernel filters by cgroup only for events that are each on one CPU. */
struct counter {
    int size;
    int events[];
};

static struct counter *abandon(struct counter *counter, const char *what, GError **error)
{
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno), "can't count %s: %s", what,
                g_strerror(errno));
    counter_free(counter);
    return nullptr;
}

static struct counter *open_counter(struct perf_event_attr *attr, int cgroup, const char *filter,
                                    const char *what, GError **error)
{
    cpu_set_t cpus[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof cpus, cpus))
        return abandon(nullptr, what, error);
    struct counter *counter =
        g_malloc0(sizeof *counter + CPU_COUNT_S(sizeof cpus, cpus) * sizeof(int));
    attr->size = sizeof *attr;
    attr->disabled = 1;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof cpus, cpus))
            continue;
        int event = (int)syscall(SYS_perf_event_open, attr, cgroup, cpu, -1,
                                 PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC);
        if (event < 0)
            return abandon(counter, what, error);
        counter->events[counter->size++] = event;
        if ((filter && ioctl(event, PERF_EVENT_IOC_SET_FILTER, filter)) ||
            ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
            return abandon(counter, what, error);
    }
    return counter;
}

static gboolean read_id(const char *path, uint64_t *id, GError **error)
{
    g_autofree char *text = nullptr;
    return g_file_get_contents(path, &text, nullptr, error) &&
           g_ascii_string_to_unsigned(g_strchomp(text), 10, 0, G_MAXUINT32, id, error);
}

struct counter *counter_of_tracepoint(const char *sys, int cgroup, const char *event,
                                      const char *filter, GError **error)
{
    g_autofree char *path = g_build_filename(sys, "kernel/tracing/events", event, "id", nullptr);
    uint64_t id;
    if (!read_id(path, &id, error))
        return nullptr;
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .config = id};
    return open_counter(&attr, cgroup, filter, event, error);
}

struct counter *counter_of_calls(const char *sys, int cgroup, const char *symbol, GError **error)
{
    g_autofree char *path = g_build_filename(sys, "bus/event_source/devices/kprobe/type", nullptr);
    uint64_t type;
    if (!read_id(path, &type, error))
        return nullptr;
    struct perf_event_attr attr = {.type = (uint32_t)type, .kprobe_func = (uintptr_t)symbol};
    return open_counter(&attr, cgroup, nullptr, symbol, error);
}

uint64_t counter_read(const struct counter *counter)
{
    uint64_t total = 0;
    for (int i = 0; i < counter->size; i++) {
        uint64_t count;
        if (read(counter->events[i], &count, sizeof count) == sizeof count)
            total += count;
    }
    return total;
}

void counter_free(struct counter *counter)
{
    for (int i = 0; counter && i < counter->size; i++)
        close(counter->events[i]);
    g_free(counter);
}
