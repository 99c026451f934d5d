/* What the job itself has used, as opposed to the whole guest. */
#include "agent.h"

#include <inttypes.h>
#include <string.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/collect/transfers.h"

static const struct {
    const char *fact, *path, *key;
} counters[] = {
    {"user_us", JOB_CGROUP "/cpu.stat", "user_usec"},
    {"system_us", JOB_CGROUP "/cpu.stat", "system_usec"},
    {"page_faults", JOB_CGROUP "/memory.stat", "pgfault"},
    {"major_faults", JOB_CGROUP "/memory.stat", "pgmajfault"},
    {"oom_kills", JOB_CGROUP "/memory.events", "oom_kill"},
    {"peak_threads", JOB_CGROUP "/pids.peak", ""},
};

bool read_counter(const char *path, const char *key, uint64_t *value)
{
    char text[4096];
    size_t length = strlen(key);
    for (const char *line = read_text(path, text, sizeof text); *line;) {
        if (length == 0 || (strncmp(line, key, length) == 0 && line[length] == ' ')) {
            *value = strtoull(line + length, nullptr, 10);
            return true;
        }
        line += strcspn(line, "\n");
        line += *line != '\0';
    }
    return false;
}

/* The cgroup's own peak is no use: it includes every file that the job has read. */
static uint64_t peak_resident_bytes()
{
    static uint64_t peak;
    uint64_t anonymous = 0, mapped = 0;
    read_counter(JOB_CGROUP "/memory.stat", "anon", &anonymous);
    read_counter(JOB_CGROUP "/memory.stat", "file_mapped", &mapped);
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    uint64_t candidates[] = {anonymous + mapped, (uint64_t)children.ru_maxrss * 1024};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        peak = candidates[i] > peak ? candidates[i] : peak;
    return peak;
}

void put_usage(struct buffer *port)
{
    struct buffer facts = {};
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        uint64_t value;
        if (read_counter(counters[i].path, counters[i].key, &value))
            field_put(&facts, counters[i].fact, "%" PRIu64, value);
    }
    field_put(&facts, "peak_resident_bytes", "%" PRIu64, peak_resident_bytes());
    struct transfers moved = transfers_of_children();
    transfers_add_members(&moved, "/proc", JOB_CGROUP "/step*/task*/cgroup.procs");
    field_put(&facts, "read_bytes", "%" PRIu64, moved.read);
    field_put(&facts, "written_bytes", "%" PRIu64, moved.written);
    frame_put(port, FRAME_FACTS, 0, facts.data, buffer_size(&facts));
    buffer_free(&facts);
}
