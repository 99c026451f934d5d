/* The agent's side of the tasks port. */
#include "agent.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "guest/channel/runner.h"
#include "guest/channel/scope.h"

constexpr int MAX_SLEW_US = 100'000;
constexpr int USAGE_INTERVAL_MS = 5000;

static struct {
    const struct frame *setup;
    const pid_t *helpers;
    const char *exposed_tmpdir;
    bool started;
} job;

static void add_line(struct buffer *notice, const char *text)
{
    AUTO_FREE char *line = format_text("tee: %s\n", text);
    buffer_append(notice, line, strlen(line));
}

static void prepare(uint32_t session, const struct exec_request *request, struct buffer *notice)
{
    cgroups_add(session, request->head.step);
    if (job.started)
        return;
    job.started = true;
    job.exposed_tmpdir = show_host_tmp(job.setup, request);
    if (job.exposed_tmpdir)
        add_line(notice,
                 "the job's folder is /tmp, so /tmp is the host's; " PRIVATE_TMP " is private");
}

static void become(uint32_t session, struct exec_request *request)
{
    if (cgroups_enter(session) && write_text("/proc/self/oom_score_adj", "0"))
        become_task(job.setup, request, job.exposed_tmpdir);
    dprintf(STDERR_FILENO, "tee: can't confine the task in the guest: %m\n");
}

static void finish(uint32_t session, int *status, struct buffer *notice, struct buffer *port)
{
    uint64_t killed = cgroups_remove(session);
    if (killed > 0) {
        AUTO_FREE char *text = format_text(
            "out of memory: %" PRIu64 " process%s killed at the job's limit of %s MiB, which "
            "includes its files in /dev/shm%s",
            killed, killed == 1 ? " was" : "es were", setup_text(job.setup, "memory_mib"),
            field_get(job.setup, "scratch", nullptr)
                ? "; raise --mem"
                : " and /tmp; raise --mem, or put /tmp on a disk with --tmp");
        add_line(notice, text);
        /* Natively, too, the step fails even if its script carried on. */
        if (*status == 0)
            *status = W_EXITCODE(1, 0);
    }
    /* A step that follows hard on the last is not kept waiting for this. */
    static int64_t reported_ms = -USAGE_INTERVAL_MS;
    if (monotonic_ms() - reported_ms >= USAGE_INTERVAL_MS) {
        put_usage(port);
        reported_ms = monotonic_ms();
    }
}

/* Files carry the host's time, so make and its kin need the guest's to follow it. */
static void follow_clock(const struct frame *frame)
{
    struct timespec host, own;
    memcpy(&host, frame->data, sizeof host);
    clock_gettime(CLOCK_REALTIME, &own);
    int64_t behind_us = (host.tv_sec - own.tv_sec) * 1000000 + (host.tv_nsec - own.tv_nsec) / 1000;
    /* A frame that was held up makes the guest seem ahead, so it only ever jumps forward. */
    if (behind_us > MAX_SLEW_US)
        clock_settime(CLOCK_REALTIME, &host);
    else
        adjtime(&(struct timeval){.tv_usec = behind_us < -MAX_SLEW_US ? -MAX_SLEW_US : behind_us},
                nullptr);
}

static void control(const struct frame *frame, struct buffer *port)
{
    if (frame->type == FRAME_CLOCK) {
        follow_clock(frame);
        put_usage(port);
    } else if (frame->type == FRAME_BULK) {
        window_release(frame);
    } else if (frame->type == FRAME_STOP) {
        cgroups_kill_all();
        put_usage(port);
        frame_put(port, FRAME_STOP, 0, nullptr, 0);
    }
}

static void reaped(pid_t pid)
{
    if (pid == job.helpers[0] || pid == job.helpers[1])
        fail("it lost its channel for files or for Slurm commands");
}

void serve_tasks(int port, struct buffer *in, const struct frame *setup, const pid_t helpers[2])
{
    static const struct runner_ops ops = {.become = become,
                                          .prepare = prepare,
                                          .finish = finish,
                                          .signal_others = cgroups_signal,
                                          .freeze = cgroups_freeze,
                                          .send_bulk = window_send,
                                          .control = control,
                                          .reaped = reaped};
    job.setup = setup;
    job.helpers = helpers;
    /* A frame may be half sent from now on, so failures go to the console. */
    report_failures_to(-1);
    runner_serve(port, in, &ops);
}
