#include "meeting.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>

#include "guest/channel/scope.h"

constexpr int GREETING_MS = 10'000;
constexpr int FIRST_PAUSE_MS = 10;
constexpr int LONGEST_PAUSE_MS = 1000;
/* The hub's deadline is that of another node, which may have started later. */
constexpr int PATIENCE_MS = 5000;

char *resolve(const char *name, GError **error)
{
    struct addrinfo *found = nullptr;
    char text[INET_ADDRSTRLEN];
    int result = getaddrinfo(name, nullptr, &(struct addrinfo){.ai_family = AF_INET}, &found);
    if (result == 0) {
        result = getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, nullptr, 0,
                             NI_NUMERICHOST);
        freeaddrinfo(found);
    }
    if (result != 0)
        fail(error, "can't find an IPv4 address for %s: %s", name, gai_strerror(result));
    return result == 0 ? g_strdup(text) : nullptr;
}

static bool await(int fd, short event, int64_t deadline_ms)
{
    int64_t left = deadline_ms - monotonic_ms();
    errno = ETIMEDOUT;
    return left > 0 && poll(&(struct pollfd){.fd = fd, .events = event}, 1, (int)left) > 0;
}

static bool receive(const struct meeting *meeting, int fd, int64_t deadline_ms,
                    struct buffer *fields, GError **error)
{
    struct buffer in = {};
    struct frame frame;
    int taken;
    while ((taken = frame_take(&in, &frame)) == 0 && await(fd, POLLIN, deadline_ms) &&
           buffer_fill(&in, fd)) {
    }
    bool opened =
        taken > 0 ? message_open(meeting, &frame, fields, error) : fail(error, "nothing answered");
    buffer_free(&in);
    return opened;
}

/* The connection, once the other end has shown itself to be this job's hub; otherwise -1. */
static int call(const struct meeting *meeting, const char *address, unsigned port, GError **error)
{
    struct sockaddr_in hub = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(address)};
    int64_t deadline_ms = MIN(monotonic_ms() + GREETING_MS, meeting->deadline_ms + PATIENCE_MS);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct buffer greeting = {};
    bool calling = connect(fd, (struct sockaddr *)&hub, sizeof hub) == 0 || errno == EINPROGRESS;
    bool greeted = calling ? receive(meeting, fd, deadline_ms, &greeting, error)
                           : fail_errno(error, "can't connect");
    buffer_free(&greeting);
    return greeted ? steal_fd(&fd) : -1;
}

static int find_hub(const struct meeting *meeting, const char *hub, GError **error)
{
    g_autofree char *address = resolve(hub, error);
    g_autoptr(GError) first = nullptr;
    for (int64_t pause_ms = FIRST_PAUSE_MS; address;
         pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        g_clear_error(&first);
        for (unsigned attempt = 0; attempt < PORTS_TO_TRY; attempt++) {
            int fd =
                call(meeting, address, port_to_try(meeting, attempt), attempt ? nullptr : &first);
            if (fd >= 0)
                return fd;
        }
        if (monotonic_ms() > meeting->deadline_ms) {
            fail(error,
                 "can't reach the job's first node, %s: %s; it needs TCP and UDP ports %u to %u "
                 "open to the other nodes",
                 hub, first->message, meeting->first_port, meeting->last_port);
            break;
        }
        g_usleep(pause_ms * 1000);
    }
    return -1;
}

bool meeting_attend(const struct meeting *meeting, const char *hub, unsigned rank,
                    const struct buffer *own, struct buffer *all, GError **error)
{
    AUTO_CLOSE int fd = find_hub(meeting, hub, error);
    if (fd < 0)
        return false;
    struct buffer message = {};
    field_put(&message, "node", "%u", rank);
    buffer_append(&message, own->data, buffer_size(own));
    bool answered = message_send(meeting, fd, &message, error) &&
                    receive(meeting, fd, meeting->deadline_ms + PATIENCE_MS, all, error);
    buffer_free(&message);
    if (!answered)
        g_prefix_error(error, "lost the job's first node, %s: ", hub);
    return answered;
}
