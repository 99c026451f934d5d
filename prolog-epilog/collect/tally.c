#include "tally.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "guest/channel/scope.h"
#include "transfers.h"

/* Each step has a slurmstepd of its own. */
static struct {
    bool started, is_script;
    int first_failure;
    uint64_t counted[USED_KINDS];
} step;

static int open_in(const char *folder, const char *name, int flags)
{
    AUTO_CLOSE int dir = open(folder, O_PATH | O_CLOEXEC);
    return openat(dir, name, flags | O_CLOEXEC, 0600);
}

/* The file stays locked until it is closed. */
static int load(const char *folder, struct tally *tally)
{
    int fd = open_in(folder, JOB_TALLY, O_RDWR | O_CREAT);
    if (fd < 0 || flock(fd, LOCK_EX) || pread(fd, tally, sizeof *tally, 0) != sizeof *tally)
        memset(tally, 0, sizeof *tally);
    return fd;
}

static bool store(int fd, const struct tally *tally)
{
    return pwrite(fd, tally, sizeof *tally, 0) == sizeof *tally;
}

static int64_t microseconds(struct timeval time)
{
    return time.tv_sec * 1000000 + time.tv_usec;
}

static int64_t now_us()
{
    struct timeval now;
    gettimeofday(&now, nullptr);
    return microseconds(now);
}

/* What the tasks that have ended used. Returns the largest of their resident sizes. */
static uint64_t measure_children(uint64_t used[USED_KINDS])
{
    struct rusage children = {};
    getrusage(RUSAGE_CHILDREN, &children);
    used[USED_CPU_US] = microseconds(children.ru_utime) + microseconds(children.ru_stime);
    used[USED_MINOR_FAULTS] = children.ru_minflt;
    used[USED_MAJOR_FAULTS] = children.ru_majflt;
    struct transfers moved = transfers_of_children();
    used[USED_READ] = moved.read;
    used[USED_WRITTEN] = moved.written;
    return (uint64_t)children.ru_maxrss * 1024;
}

void tally_task_started(const char *folder, const struct step_facts *facts, pid_t task)
{
    AUTO_CLOSE int members = open_in(folder, JOB_COUNTED "/cgroup.procs", O_WRONLY);
    if (members >= 0)
        dprintf(members, "%d", task);
    if (step.started)
        return;
    step.started = true;
    step.is_script = facts->is_script;
    measure_children(step.counted);

    struct tally tally;
    AUTO_CLOSE int fd = load(folder, &tally);
    if (facts->is_script || !tally.first_start_us)
        tally.job = *facts;
    if (!tally.first_start_us)
        tally.first_start_us = now_us();
    tally.admitted |= !facts->refused;
    store(fd, &tally);
}

void tally_task_exited(const char *folder, int status)
{
    if (!step.started)
        return;
    uint64_t used[USED_KINDS];
    uint64_t peak = measure_children(used);
    if (step.first_failure == 0)
        step.first_failure = status;

    struct tally tally;
    AUTO_CLOSE int fd = load(folder, &tally);
    for (size_t i = 0; i < USED_KINDS; i++) {
        if (used[i] > step.counted[i]) {
            tally.used[i] += used[i] - step.counted[i];
            step.counted[i] = used[i];
        }
    }
    if (peak > tally.peak_process_bytes)
        tally.peak_process_bytes = peak;
    if (step.is_script || !tally.job.is_script) {
        tally.last_exit_us = now_us();
        tally.status = step.first_failure;
        tally.interrupted = tally.terminated;
    }
    store(fd, &tally);
}

void tally_job_terminated(const char *folder)
{
    struct tally tally;
    AUTO_CLOSE int fd = load(folder, &tally);
    tally.terminated = true;
    store(fd, &tally);
}

/* Takes no lock: slurmstepd would wait for a collector that was stopped while it held one. */
struct tally tally_read(const char *folder)
{
    struct tally tally;
    AUTO_CLOSE int fd = open_in(folder, JOB_TALLY, O_RDONLY);
    if (fd < 0 || pread(fd, &tally, sizeof tally, 0) != sizeof tally)
        memset(&tally, 0, sizeof tally);
    tally.job.name[sizeof tally.job.name - 1] = '\0';
    return tally;
}
