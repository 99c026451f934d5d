/*
 * Faults that the host can cause and a script can miss: a pipeline succeeds if its last program
 * does, even on input that was cut short.
 */
#include "stage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#include "guest/channel/scope.h"

constexpr uint64_t MIB = 1024 * 1024;
constexpr uint64_t FASTEST_FILL = 4 * MIB; /* in a millisecond */
constexpr int SHORTEST_INTERVAL_MS = 5;
constexpr int LONGEST_INTERVAL_MS = 250;
#define OOM_KILLS "\noom_kill "

static bool scratch_was_full;

static struct statvfs scratch_room()
{
    struct statvfs room;
    must(statvfs("scratch", &room) == 0, "measure scratch");
    return room;
}

json_int_t scratch_size()
{
    struct statvfs room = scratch_room();
    return (json_int_t)room.f_blocks * (json_int_t)room.f_frsize;
}

bool scratch_is_full()
{
    struct statvfs room = scratch_room();
    return room.f_bavail * room.f_frsize < MIB || !room.f_favail;
}

/* The kernel counts no ENOSPC, so look more often as room runs out. */
int watch_scratch()
{
    disk_check_scratch();
    scratch_was_full |= scratch_is_full();
    struct statvfs room = scratch_room();
    uint64_t until_full = room.f_bavail * room.f_frsize / FASTEST_FILL;
    if (scratch_was_full || until_full > LONGEST_INTERVAL_MS)
        return LONGEST_INTERVAL_MS;
    return until_full < SHORTEST_INTERVAL_MS ? SHORTEST_INTERVAL_MS : (int)until_full;
}

static bool memory_ran_out()
{
    static char counters[32 * 1024];
    AUTO_CLOSE int fd = open("/proc/vmstat", O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    for (ssize_t more; (more = read(fd, counters + size, sizeof counters - 1 - size)) > 0;)
        size += more;
    counters[size] = '\0';
    const char *line = strstr(counters, OOM_KILLS);
    if (!line)
        give_up("can't tell whether memory ran out");
    return line[strlen(OOM_KILLS)] != '0';
}

const char *watch_shortage()
{
    return memory_ran_out() ? "memory" : scratch_was_full ? "scratch" : nullptr;
}

static bool has_any(const char *record, const char *const *phrases)
{
    while (*phrases && !strstr(record, *phrases))
        phrases++;
    return *phrases;
}

void watch_kernel_record(const char *record)
{
    static const char *const faults[] = {
        "AEAD ERROR",           " error, dev ",         "I/O error",
        "beyond end of device", "callbacks suppressed", nullptr};
    /* What these hold back is of crashed programs, the OOM killer and packets; never of a disk. */
    static const char *const harmless[] = {
        ";show_signal: ", ";show_signal_msg: ", ";oom_kill_process: ", ";net_ratelimit: ", nullptr};
    if (has_any(record, faults) && !has_any(record, harmless))
        give_up(SCRATCH_FAULT);
}
