/* The part that gives a sealed guest's port to its carrier, and starts that on later nodes. */
#include "launch.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/sev/sev.h"

static struct {
    int link, complaints;
    GPid pid;
    GThread *watcher;
} carrier;

/* Leaves it a zombie, so that its number is no other process's when the job stops. */
static void *watch_carrier(void *unused)
{
    g_autoptr(GString) said = g_string_new("");
    char chunk[256];
    for (ssize_t size; (size = read(carrier.complaints, chunk, sizeof chunk)) > 0;)
        g_string_append_len(said, chunk, size);
    siginfo_t end = {};
    if (waitid(P_PID, carrier.pid, &end, WEXITED | WNOWAIT) == 0 && end.si_status == 0)
        return unused;
    const char *last = g_strrstr(said->str, "tee: ");
    g_autofree char *cause =
        g_strndup(last ? last + strlen("tee: ") : "the carrier failed", MAX_FACTS - 1);
    frame_send(carrier.link, FRAME_FAILED, cause, strlen(cause) + 1);
    return unused;
}

/* An srun would do, but at the time limit it kills its tasks before they can send results. */
static bool start_carrier(const struct part_context *context, GError **error)
{
    const struct job *job = context->job;
    const char *const variables[][2] = {
        {"SLURM_JOB_ID", job->id},
        {"SLURM_JOB_NUM_NODES", job_text(job, "allocation", "nodes")},
        {"SLURM_NODEID", job_text(job, "allocation", "rank")},
        {"SLURM_RESTART_COUNT", job_text(job, "job", "restart")},
        {"SLURM_CONF", job_text(job, "job", "slurm_conf")},
        {"SLURM_TEE_PROTECTION", job_protection(job)},
    };
    g_auto(GStrv) env = g_new0(char *, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        if (*variables[i][1])
            env = g_environ_setenv(env, variables[i][0], variables[i][1], TRUE);
    char *program = CARRIER, *squeue = SLURM_BINDIR "/squeue";
    char *argv[] = {program, job->folder, "node", (char *)sealed_bundle(job), squeue, nullptr};
    umask(022); /* all that it writes is encrypted or public */
    carrier.link = context->link;
    if (!g_spawn_async_with_pipes(nullptr, argv, env, G_SPAWN_DO_NOT_REAP_CHILD, nullptr, nullptr,
                                  &carrier.pid, nullptr, nullptr, &carrier.complaints, error))
        return false;
    carrier.watcher = g_thread_new("carrier", watch_carrier, nullptr);
    return true;
}

/* Only for the addresses, and to start together: a sealed guest takes keys from its broker. */
static bool meet_peers(const struct part_context *context, struct buffer *peers, GError **error)
{
    static const char no_key[KEY_SIZE];
    return peers_swap_keys(context, no_key, peers, error) && peers_await_ready(context, error);
}

/* The port, then a line for each other node. */
static bool hand_over(int listener, int port, const struct frame *peers)
{
    AUTO_CLOSE int connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    bool sent = send_fds(connection, &port, 1);
    for (const char *peer = nullptr; peers->size && (peer = field_get(peers, "peer", peer));)
        sent = sent && write_all(connection, peer, strlen(peer)) && write_all(connection, "\n", 1);
    return sent;
}

static void await_stop(const struct part_context *context)
{
    struct buffer in = {};
    for (struct frame frame; frame_receive(context->link, &in, &frame);) {
        if (frame.type != FRAME_STOP)
            continue;
        if (carrier.watcher && kill(carrier.pid, SIGTERM) == 0)
            g_thread_join(g_steal_pointer(&carrier.watcher));
        frame_send(context->link, FRAME_STOP, nullptr, 0);
    }
    buffer_free(&in);
}

bool run_sealed_port(const struct part_context *context, GError **error)
{
    const struct job *job = context->job;
    if (!become_user(job, error) ||
        (job_number(job, "allocation", "rank") > 0 && !start_carrier(context, error)))
        return false;
    /* It stays open here, so that the guest outlives the carrier until its counters are read. */
    AUTO_CLOSE int port = accept_qemu(context->fds[0]);
    char first;
    if (recv(port, &first, 1, MSG_PEEK) != 1)
        return true; /* the hypervisor part knows why */
    report_time(context, "agent_ms");
    struct buffer fields = {};
    bool met = !has_peers(job) || meet_peers(context, &fields, error);
    struct frame peers = {.data = fields.data, .size = buffer_size(&fields)};
    bool ready = met && (hand_over(context->fds[1], port, &peers) ||
                         fail_errno(error, "can't give the guest's port to the carrier"));
    buffer_free(&fields);
    if (!ready)
        return false;
    frame_send(context->link, FRAME_READY, nullptr, 0);
    await_stop(context);
    return true;
}
