/* The supervisor's side of the tasks port: greets the agent, then routes the relays' sessions. */
#include "sev.h"

#include <string.h>

#include "guest/channel/relay.h"
#include "guest/channel/router.h"

constexpr int64_t CLOCK_INTERVAL_MS = 10 * 1000;
#define MALFORMED "the guest sent a malformed message"

static const struct part_context *part;
static bool ready;
static struct router router;
static GError *refusal; /* why a frame of the agent's was not taken */

/* No task runs on any node before every guest is up, and knows the others. */
static bool join_peers(const struct frame *frame)
{
    static bool introduced;
    if (frame->type == FRAME_READY)
        return introduced && peers_await_ready(part, &refusal);
    struct buffer peers = {};
    introduced = !introduced && peers_swap_keys(part, frame->data, &peers, &refusal);
    if (introduced)
        frame_put(&router.out, FRAME_PEERS, 0, peers.data, buffer_size(&peers));
    buffer_free(&peers);
    return introduced;
}

static bool pass_to_supervisor(const struct frame *frame)
{
    if (frame->type == FRAME_FAILED) {
        g_autofree char *text =
            g_strdup_printf("the guest can't run the job: %.2000s", frame->data);
        return frame_send(part->link, FRAME_FAILED, text, strlen(text) + 1);
    }
    if (has_peers(part->job) && !ready && frame->type == FRAME_KEY)
        return join_peers(frame);
    if (has_peers(part->job) && !ready && frame->type == FRAME_READY && !join_peers(frame))
        return false;
    ready |= frame->type == FRAME_READY;
    return (frame->type == FRAME_FACTS || frame->type == FRAME_READY ||
            frame->type == FRAME_STOP) &&
           frame_send(part->link, frame->type, frame->data, frame->size);
}

static void put_clock()
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    frame_put(&router.out, FRAME_CLOCK, 0, &now, sizeof now);
}

static bool check_hello(const struct frame *frame, GError **error)
{
    uint32_t version;
    if (frame->type != FRAME_HELLO)
        return fail(error, MALFORMED);
    memcpy(&version, frame->data, sizeof version);
    return version == PROTOCOL_VERSION ||
           fail(error,
                "the guest image speaks protocol %u, and this node %u; run `stee image build`",
                version, PROTOCOL_VERSION);
}

/* Each is told once, as soon as there is a task to tell it through. */
static void pass_warnings()
{
    static bool told_cpus, told_policy, told_placement;
    static int64_t next_look;
    if (plan.layout->spare_cpus > 0 && !told_cpus) {
        g_autofree char *text =
            g_strdup_printf("tee: the guest has only %u of the job's CPUs, the most that it can\n",
                            plan.layout->cpus->len);
        told_cpus = router_tell(&router, text);
    }
    if (plan.layout->notice && !told_policy) {
        g_autofree char *text =
            g_strdup_printf("tee: memory is interleaved, since %s\n", plan.layout->notice);
        told_policy = router_tell(&router, text);
    }
    if (told_placement || monotonic_ms() < next_look)
        return;
    g_autofree char *text = nullptr;
    if (g_file_get_contents(job_path(part->job, JOB_WARNING), &text, nullptr, nullptr))
        told_placement = router_tell(&router, text);
    else
        next_look = monotonic_ms() + RELAY_HEARTBEAT_MS;
}

static bool route(GError **error)
{
    int64_t clock_sent = monotonic_ms();
    uint8_t frozen = false;
    for (int wake = part->link;;) {
        /* Relays wait in the socket's queue until the guest can run their tasks. */
        router.listener = ready ? part->fds[1] : -1;
        enum router_result result = router_step(&router, wake, RELAY_HEARTBEAT_MS);
        if (result == ROUTER_BAD_FRAME)
            return fail(error, "%s", refusal ? refusal->message : MALFORMED);
        if (result == ROUTER_PORT_CLOSED)
            return true;
        if (result == ROUTER_WOKEN) {
            frame_put(&router.out, FRAME_STOP, 0, nullptr, 0);
            wake = -1;
        }
        pass_warnings();
        if (frozen != router_is_frozen(&router)) {
            frozen = !frozen;
            frame_send(part->link, FRAME_FREEZE, &frozen, sizeof frozen);
            clock_sent = 0;
        }
        if (ready && !frozen && monotonic_ms() - clock_sent > CLOCK_INTERVAL_MS) {
            put_clock();
            clock_sent = monotonic_ms();
        }
    }
}

bool run_tasks(const struct part_context *context, GError **error)
{
    part = context;
    struct buffer setup = {};
    if (!become_user(context->job, error) || !describe_job(context->job, &setup, error))
        return false;
    router = (struct router){.port = accept_qemu(context->fds[0]),
                             .window = context->fds[2],
                             .freeze_silent = true,
                             .control = pass_to_supervisor};
    struct frame hello;
    if (!frame_receive(router.port, &router.in, &hello))
        return buffer_size(&router.in) == 0 || fail(error, MALFORMED);
    if (!check_hello(&hello, error))
        return false;
    report_time(context, "agent_ms");
    put_clock();
    frame_put(&router.out, FRAME_SETUP, 0, setup.data, buffer_size(&setup));
    buffer_free(&setup);
    set_nonblocking(router.port);

    bool orderly = route(error);
    router_free(&router);
    return orderly;
}
