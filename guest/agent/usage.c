/* What the job itself has used, as opposed to the whole guest. */
#include "agent.h"

#include <inttypes.h>
#include <string.h>

#include "guest/channel/scope.h"

static const struct {
    const char *fact, *path, *key;
} counters[] = {
    {"user_us", JOB_CGROUP "/cpu.stat", "user_usec"},
    {"system_us", JOB_CGROUP "/cpu.stat", "system_usec"},
    {"peak_charged_bytes", JOB_CGROUP "/memory.peak", ""},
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
            *value = strtoull(line + length, NULL, 10);
            return true;
        }
        line += strcspn(line, "\n");
        line += *line != '\0';
    }
    return false;
}

void put_usage(struct buffer *port)
{
    struct buffer facts = {0};
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        uint64_t value;
        if (read_counter(counters[i].path, counters[i].key, &value))
            field_put(&facts, counters[i].fact, "%" PRIu64, value);
    }
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    field_put(&facts, "peak_process_rss_bytes", "%ld", children.ru_maxrss * 1024);
    frame_put(port, FRAME_FACTS, 0, facts.data, buffer_size(&facts));
    buffer_free(&facts);
}
