#include "router.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "relay.h"
#include "scope.h"

constexpr int64_t SILENCE_MS = 3 * RELAY_HEARTBEAT_MS;
/* A full window of each output, even if every frame of them holds a single byte. */
constexpr size_t MAX_CLIENT_QUEUE = 3 * STREAM_WINDOW * (sizeof(struct frame_header) + 2);
constexpr size_t MAX_PORT_QUEUE = 2 * MAX_REQUEST;

struct router_client {
    int fd;
    uint32_t session;
    struct buffer in, out;
    int64_t heard;
    bool frozen;
};

static void accept_client(struct router *router)
{
    int fd = accept4(router->listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    router->clients =
        or_abort(reallocarray(router->clients, router->client_count + 1, sizeof *router->clients));
    struct router_client *client = &router->clients[router->client_count++];
    *client = (struct router_client){
        .fd = fd, .session = ++router->last_session, .heard = monotonic_ms()};
    frame_put(&client->out, FRAME_OPEN, 0, nullptr, 0);
}

static void drop_client(struct router *router, size_t index)
{
    struct router_client *client = &router->clients[index];
    frame_put(&router->out, FRAME_CLOSE, client->session, nullptr, 0);
    close(client->fd);
    buffer_free(&client->in);
    buffer_free(&client->out);
    *client = router->clients[--router->client_count];
}

static bool read_client(struct router *router, struct router_client *client)
{
    if (!buffer_fill(&client->in, client->fd))
        return false;
    struct frame frame;
    int taken;
    while ((taken = frame_take(&client->in, &frame)) > 0) {
        switch (frame.type) {
        case FRAME_STDIN:
        case FRAME_PMI_IN:
        case FRAME_CREDIT:
        case FRAME_EXEC:
        case FRAME_SIGNAL:
        case FRAME_RESIZE:
            frame_put(&router->out, frame.type, client->session, frame.data, frame.size);
            break;
        case FRAME_ALIVE:
            break;
        default:
            return false;
        }
    }
    return taken == 0;
}

/* Slurm suspends with SIGSTOP or the freezer. The relay sees neither, but it falls silent. */
static void follow_silence(struct router *router, struct router_client *client, int64_t now)
{
    uint8_t silent = now - client->heard > SILENCE_MS;
    if (silent != client->frozen)
        frame_put(&router->out, FRAME_FREEZE, client->session, &silent, sizeof silent);
    client->frozen = silent;
}

/* nullptr if its relay has just left. */
static struct router_client *client_of(const struct router *router, const struct frame *frame)
{
    for (size_t i = 0; i < router->client_count; i++)
        if (router->clients[i].session == frame->session)
            return &router->clients[i];
    return nullptr;
}

static bool is_output(uint32_t type)
{
    return type < STREAMS && !is_input(type);
}

/* The relay gets an ordinary frame. */
static bool fetch_bulk(struct router *router, const struct frame *frame, struct buffer *out)
{
    struct bulk bulk;
    memcpy(&bulk, frame->data, sizeof bulk);
    if (!is_output(bulk.stream) || bulk.slot >= OUTPUT_SLOTS || bulk.size > MAX_CHUNK ||
        router->sent < router->returned_at[bulk.slot])
        return false;
    if (out) {
        char *place = frame_reserve(out, bulk.size);
        if (pread(router->window, place, bulk.size, slot_offset(FILE_SLOTS + bulk.slot)) !=
            bulk.size)
            return false;
        frame_commit(out, bulk.stream, 0, bulk.size);
    }
    frame_put(&router->out, FRAME_BULK, 0, &bulk, sizeof bulk);
    router->returned_at[bulk.slot] = router->sent + buffer_size(&router->out);
    return true;
}

static bool deliver(struct router *router, const struct frame *frame)
{
    if (frame->session == 0)
        return router->control && router->control(frame);
    struct router_client *client = client_of(router, frame);
    if (frame->type == FRAME_BULK) {
        if (!fetch_bulk(router, frame, client ? &client->out : nullptr))
            return false;
    } else if (!is_output(frame->type) && frame->type != FRAME_CREDIT &&
               frame->type != FRAME_EXIT) {
        return false;
    } else if (client) {
        frame_put(&client->out, frame->type, 0, frame->data, frame->size);
    }
    return !client || buffer_size(&client->out) <= MAX_CLIENT_QUEUE;
}

static enum router_result read_port(struct router *router, bool readable)
{
    if (readable && !buffer_fill(&router->in, router->port))
        return ROUTER_PORT_CLOSED;
    struct frame frame;
    int taken;
    while ((taken = frame_take(&router->in, &frame)) > 0)
        if (!deliver(router, &frame))
            return ROUTER_BAD_FRAME;
    return taken < 0 ? ROUTER_BAD_FRAME : ROUTER_OK;
}

static struct pollfd watch(int fd, bool reading, const struct buffer *out)
{
    short events = (short)((reading ? POLLIN : 0) | (buffer_size(out) ? POLLOUT : 0));
    return (struct pollfd){.fd = fd, .events = events};
}

enum router_result router_step(struct router *router, int wake, int timeout_ms)
{
    enum { PORT, LISTENER, WAKE, CLIENTS };
    size_t count = router->client_count;
    bool has_room = buffer_size(&router->out) < MAX_PORT_QUEUE;
    AUTO_FREE struct pollfd *fds = or_abort(calloc(CLIENTS + count, sizeof *fds));
    fds[PORT] = watch(router->port, true, &router->out);
    fds[LISTENER] = (struct pollfd){count < MAX_SESSIONS ? router->listener : -1, POLLIN, 0};
    fds[WAKE] = (struct pollfd){wake, POLLIN, 0};
    for (size_t i = 0; i < count; i++)
        fds[CLIENTS + i] = watch(router->clients[i].fd, has_room, &router->clients[i].out);
    if (poll(fds, CLIENTS + count, timeout_ms) < 0)
        return ROUTER_OK;

    enum router_result result = read_port(router, fds[PORT].revents & ~POLLOUT);
    if (result != ROUTER_OK)
        return result;
    int64_t now = monotonic_ms();
    for (size_t i = count; i-- > 0;) {
        struct router_client *client = &router->clients[i];
        bool readable = fds[CLIENTS + i].revents & ~POLLOUT;
        if (readable || !has_room)
            client->heard = now;
        if ((readable && !read_client(router, client)) || !buffer_flush(&client->out, client->fd))
            drop_client(router, i);
        else if (router->freeze_silent)
            follow_silence(router, client, now);
    }
    if (fds[LISTENER].revents)
        accept_client(router);
    size_t queued = buffer_size(&router->out);
    if (!buffer_flush(&router->out, router->port))
        return ROUTER_PORT_CLOSED;
    router->sent += queued - buffer_size(&router->out);
    return fds[WAKE].revents ? ROUTER_WOKEN : ROUTER_OK;
}

bool router_tell(struct router *router, const char *text)
{
    if (router->client_count > 0)
        frame_put(&router->clients[0].out, FRAME_NOTICE, 0, text, strnlen(text, MAX_FACTS));
    return router->client_count > 0;
}

bool router_is_frozen(const struct router *router)
{
    for (size_t i = 0; i < router->client_count; i++)
        if (!router->clients[i].frozen)
            return false;
    return router->client_count > 0;
}

void router_free(struct router *router)
{
    while (router->client_count > 0)
        drop_client(router, 0);
    free(router->clients);
    buffer_free(&router->in);
    buffer_free(&router->out);
}
