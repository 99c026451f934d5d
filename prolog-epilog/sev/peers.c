/*
 * A job on several nodes. Each guest makes a WireGuard key, and the supervisors carry the public
 * halves between them. A second round tells all that every guest has taken them.
 */
#include "sev.h"

#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "domain.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/meeting/meeting.h"

constexpr int ROUNDS = 2;
constexpr int POLL_MS = 20;

static struct meeting meeting;

static char *mesh_address(unsigned rank)
{
    char text[INET_ADDRSTRLEN];
    uint32_t address = htonl(MESH_FIRST_ADDRESS + rank);
    return g_strdup(inet_ntop(AF_INET, &address, text, sizeof text));
}

char *guest_address(const struct job *job)
{
    return has_peers(job) ? mesh_address(job_number(job, "allocation", "rank"))
                          : g_strdup(GUEST_ADDRESS);
}

static char **list_of(const struct job *job, const char *key)
{
    return g_key_file_get_string_list(job->record, "allocation", key, nullptr, nullptr);
}

/* Succeeds only if every node is there, and none has failed. */
static bool meet(const struct job *job, const struct buffer *own, struct buffer *all,
                 GError **error)
{
    g_auto(GStrv) addresses = list_of(job, "addresses");
    g_auto(GStrv) names = list_of(job, "names");
    if (!meeting_attend(&meeting, addresses[0], job_number(job, "allocation", "rank"), own, all,
                        error))
        return false;
    struct frame said = fields_of(all);
    const char *cause = field_get(&said, "failed", nullptr);
    if (cause)
        return fail(error, "no task runs, since the job failed on %s", cause);
    const char *node = nullptr;
    for (unsigned rank = 0; rank < meeting.size; rank++)
        if (!(node = field_get(&said, "node", node)) || strtoul(node, nullptr, 10) != rank)
            return fail(error,
                        "%s did not join the job in time; see slurmd's log there, or raise "
                        "join_timeout in tee.conf",
                        names[rank]);
    return true;
}

/* The guest reaches the host's loopback through its gateway. */
static char *endpoint_of(const char *name, GError **error)
{
    g_autofree char *address = resolve(name, error);
    return g_strdup(address && g_str_has_prefix(address, "127.") ? GUEST_GATEWAY : address);
}

static bool describe_peers(const struct job *job, const struct frame *said, struct buffer *out,
                           GError **error)
{
    g_auto(GStrv) names = list_of(job, "names");
    g_auto(GStrv) hosts = list_of(job, "hosts");
    g_auto(GStrv) addresses = list_of(job, "addresses");
    g_autoptr(GString) lines = g_string_new("");
    const char *key = nullptr, *port = nullptr, *host = nullptr;
    for (unsigned rank = 0; rank < meeting.size; rank++) {
        if (!(key = field_get(said, "key", key)) || !(port = field_get(said, "port", port)) ||
            !(host = field_get(said, "host", host)))
            return fail(error, "%s runs another release of slurm-tee", names[rank]);
        g_autofree char *inner = mesh_address(rank);
        g_autofree char *outer = endpoint_of(addresses[rank], error);
        if (!outer)
            return false;
        if (rank != job_number(job, "allocation", "rank"))
            field_put(out, "peer", "%s %s %s %s", key, inner, outer, port);
        g_string_append_printf(lines, "%s %s %s %s %s\n", inner, host, names[rank], hosts[rank],
                               g_hostname_is_ip_address(addresses[rank]) ? "" : addresses[rank]);
    }
    put_hosts(job, lines->str, out);
    return true;
}

bool peers_swap_keys(const struct part_context *context, const void *key, struct buffer *out,
                     GError **error)
{
    char hex[2 * KEY_SIZE + 1];
    put_hex(hex, key, KEY_SIZE);
    struct buffer own = {}, all = {};
    field_put(&own, "key", "%s", hex);
    field_put(&own, "port", "%s", job_text(context->job, "allocation", "port"));
    field_put(&own, "host", "%s", g_get_host_name());
    report_time(context, "key_ms");
    report_meeting(context, true);
    bool met = meet(context->job, &own, &all, error);
    struct frame said = fields_of(&all);
    bool described = met && describe_peers(context->job, &said, out, error);
    if (described)
        report_meeting(context, false);
    buffer_free(&own);
    buffer_free(&all);
    return described;
}

bool peers_await_ready(const struct part_context *context, GError **error)
{
    struct buffer all = {};
    report_meeting(context, true);
    bool met = meet(context->job, &(struct buffer){}, &all, error);
    buffer_free(&all);
    return met;
}

/* Otherwise they would wait out their deadline, and never learn the cause. */
static void tell_others(const struct supervisor *supervisor, const char *cause)
{
    pid_t messenger = fork();
    if (messenger == 0) {
        struct buffer own = {}, all = {};
        field_put(&own, "failed", "%s: %.500s", g_get_host_name(), cause);
        _exit(become_user(supervisor->job, nullptr) && meet(supervisor->job, &own, &all, nullptr));
    }
    while (messenger > 0 && waitpid(messenger, nullptr, WNOHANG) == 0 && !is_called_off(POLL_MS)) {
    }
}

static bool run_hub(const struct part_context *context, GError **error)
{
    return become_user(context->job, error) &&
           meeting_host(&meeting, context->fds[0], ROUNDS, error);
}

bool peers_start(struct supervisor *supervisor, GError **error)
{
    struct job *job = supervisor->job;
    if (!job_flag(job, "guest", "network"))
        return fail(error, "a job can't have several nodes: this site gives guests no network");
    if (job_number(job, "allocation", "nodes") > MAX_MEMBERS)
        return fail(error, "a protected job can have at most %d nodes", MAX_MEMBERS);
    size_t count = 0;
    g_autofree int *ports =
        g_key_file_get_integer_list(job->record, "guest", "ports", &count, nullptr);
    if (count != 2)
        return fail(error, "this node's configuration is out of date; run `stee config apply`");
    supervisor->join_ms = (int64_t)job_number(job, "guest", "join_timeout") * 1000;
    meeting = (struct meeting){.id = g_strjoin(" ", job_text(job, "job", "cluster"),
                                               job_text(job, "job", "restart"), job->id, nullptr),
                               .size = job_number(job, "allocation", "nodes"),
                               .first_port = ports[0],
                               .last_port = ports[1],
                               .munge_socket = job_text(job, "service", "munge_socket"),
                               .deadline_ms = supervisor->started_ms + supervisor->deadline_ms +
                                              supervisor->join_ms};

    unsigned port;
    int reserved = meeting_reserve_port(&meeting, &port, error); /* until the job ends */
    bool first = job_number(job, "allocation", "rank") == 0;
    if (reserved >= 0 && first &&
        !start_part(supervisor, "hub", "the hub for the job's nodes", run_hub,
                    (int[]){reserved, -1}, error))
        return false;
    if (reserved >= 0 || !first)
        supervisor->tell_others = tell_others;
    g_key_file_set_uint64(job->record, "allocation", "port", port);
    return reserved >= 0;
}
