/* The hub. Anyone on the network may call it, so it believes only what MUNGE vouches for. */
#include "meeting.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "guest/channel/scope.h"

/* Beyond this, the caller that has been silent longest makes room. */
constexpr int MAX_CALLERS = 2 * MAX_MEMBERS;

struct party {
    int fd;
    struct buffer data; /* a caller's bytes so far, or a member's fields */
};

struct hub {
    const struct meeting *meeting;
    GArray *callers; /* of struct party */
    struct party *members;
    unsigned present;
};

int meeting_reserve_port(const struct meeting *meeting, unsigned *port, GError **error)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (unsigned attempt = 0; attempt < PORTS_TO_TRY; attempt++) {
        *port = port_to_try(meeting, attempt);
        struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(*port)};
        if (bind(fd, (struct sockaddr *)&any, sizeof any) == 0)
            return steal_fd(&fd);
    }
    fail_errno(
        error,
        "none of the %d ports from %u on is free; keep tee.conf's ports free of other programs",
        PORTS_TO_TRY, port_to_try(meeting, 0));
    return -1;
}

static void dismiss(void *element)
{
    struct party *party = element;
    scope_close(&party->fd);
    buffer_free(&party->data);
    party->fd = -1;
}

static void greet(struct hub *hub, int listener)
{
    struct party caller = {.fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (caller.fd < 0 || !message_send(hub->meeting, caller.fd, &caller.data, nullptr)) {
        dismiss(&caller);
        return;
    }
    if (hub->callers->len == MAX_CALLERS)
        g_array_remove_index(hub->callers, 0);
    g_array_append_val(hub->callers, caller);
}

/* Whether the caller has more to say. A node's first message of a round stands. */
static bool listen_to(struct hub *hub, struct party *caller)
{
    struct frame frame;
    int taken = buffer_fill(&caller->data, caller->fd) ? frame_take(&caller->data, &frame) : -1;
    if (buffer_size(&caller->data) > MAX_MEMBER_MESSAGE || taken <= 0)
        return taken == 0 && buffer_size(&caller->data) <= MAX_MEMBER_MESSAGE;
    struct buffer fields = {};
    message_open(hub->meeting, &frame, &fields, nullptr);
    struct frame said = fields_of(&fields);
    const char *node = said.size ? field_get(&said, "node", nullptr) : nullptr;
    unsigned long rank = node ? strtoul(node, nullptr, 10) : hub->meeting->size;
    if (rank < hub->meeting->size && hub->members[rank].fd < 0) {
        hub->members[rank] = (struct party){steal_fd(&caller->fd), fields};
        hub->present++;
    } else {
        buffer_free(&fields);
    }
    return false;
}

/* The first node comes last, since bad news ends its supervisor, and the hub with it. */
static void answer_all(struct hub *hub)
{
    struct buffer all = {};
    for (unsigned rank = 0; rank < hub->meeting->size; rank++)
        buffer_append(&all, hub->members[rank].data.data, buffer_size(&hub->members[rank].data));
    for (unsigned rank = hub->meeting->size; rank-- > 0;) {
        if (hub->members[rank].fd >= 0)
            message_send(hub->meeting, hub->members[rank].fd, &all, nullptr);
        dismiss(&hub->members[rank]);
    }
    hub->present = 0;
    buffer_free(&all);
}

static void hold_round(struct hub *hub, int listener)
{
    while (hub->present < hub->meeting->size) {
        int64_t left = hub->meeting->deadline_ms - monotonic_ms();
        if (left <= 0)
            break;
        guint count = hub->callers->len;
        g_autofree struct pollfd *fds = g_new(struct pollfd, count + 1);
        for (guint i = 0; i < count; i++)
            fds[i] = (struct pollfd){g_array_index(hub->callers, struct party, i).fd, POLLIN, 0};
        fds[count] = (struct pollfd){listener, POLLIN, 0};
        poll(fds, count + 1, (int)left);
        for (guint i = count; i-- > 0;)
            if (fds[i].revents && !listen_to(hub, &g_array_index(hub->callers, struct party, i)))
                g_array_remove_index(hub->callers, i);
        if (fds[count].revents)
            greet(hub, listener);
    }
    answer_all(hub);
}

bool meeting_host(const struct meeting *meeting, int reserved, unsigned rounds, GError **error)
{
    if (listen(reserved, SOMAXCONN))
        return fail_errno(error, "can't listen for the job's other nodes");
    g_autoptr(GArray) callers = g_array_new(FALSE, FALSE, sizeof(struct party));
    g_array_set_clear_func(callers, dismiss);
    g_autofree struct party *members = g_new0(struct party, meeting->size);
    for (unsigned rank = 0; rank < meeting->size; rank++)
        members[rank].fd = -1;
    struct hub hub = {meeting, callers, members, 0};
    while (rounds-- > 0)
        hold_round(&hub, reserved);
    shutdown(reserved, SHUT_RDWR);
    return true;
}
