/* libFuzzer: bytes from a guest, to the two things on the host that take frames from one. */
#include <string.h>
#include <sys/socket.h>

#include "guest/channel/router.h"
#include "guest/channel/runner.h"
#include "guest/channel/scope.h"

static volatile size_t sink;

static bool read_everything(const struct frame *frame)
{
    if (frame->type == FRAME_FACTS || frame->type == FRAME_FAILED || frame->type == FRAME_SETUP)
        for (const char *field = nullptr; (field = field_next(frame, field));)
            sink += strlen(field) + (field_get(frame, "a", nullptr) != nullptr);
    return true;
}

static void read_request(uint32_t session, const struct exec_request *request,
                         struct buffer *notice)
{
    sink += session + buffer_size(notice) + strlen(request->folder);
    for (uint32_t i = 0; i < request->head.group_count; i++)
        sink += request->groups[i];
    for (char **text = request->argv; *text; text++)
        sink += strlen(*text);
    for (char **text = request->env; *text; text++)
        sink += strlen(*text);
}

/* Linked in place of fork, so that no input starts a process. */
pid_t __wrap_fork() /* NOLINT: the linker chooses the name */
{
    errno = EAGAIN;
    return -1;
}

static int port_with(const uint8_t *data, size_t size, int *far_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) ||
        !write_all(ends[1], data, size))
        abort();
    shutdown(ends[1], SHUT_WR);
    *far_end = ends[1];
    return ends[0];
}

static void try_router(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int guest = -1;
    AUTO_CLOSE int port = port_with(data, size, &guest);
    struct router router = {.port = port, .listener = -1, .window = -1, .control = read_everything};
    while (router_step(&router, -1, 0) == ROUTER_OK) {
    }
    router_free(&router);
}

static void try_runner(const uint8_t *data, size_t size, bool with_session)
{
    AUTO_CLOSE int guest = -1;
    AUTO_CLOSE int port = port_with(data, size, &guest);
    struct buffer in = {}, request = {};
    exec_encode(
        &(struct exec_request){.folder = "/", .argv = (char *[]){"x", nullptr}, .env = environ},
        &request);
    if (with_session)
        frame_put(&in, FRAME_EXEC, 1, request.data, buffer_size(&request));
    buffer_append(&in, data, size);
    runner_serve(port, &in, &(struct runner_ops){.prepare = read_request});
    buffer_free(&in);
    buffer_free(&request);
}

/* The counts in a request's head are too far in for chance to find. */
static void try_request(const uint8_t *data, size_t size)
{
    if (size < 4)
        return;
    struct exec_head head = {.group_count = data[0], .argc = data[1], .envc = data[2]};
    size_t whole = sizeof head + size - 3;
    AUTO_FREE char *body = or_abort(malloc(whole));
    memcpy(body, &head, sizeof head);
    memcpy(body + sizeof head, data + 3, size - 3);
    body[whole - 1] = '\0';
    AUTO_FREE struct exec_request *request =
        exec_decode(&(struct frame){FRAME_EXEC, 1, whole, body});
    if (request)
        read_request(1, request, &(struct buffer){});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_router(data, size);
    try_runner(data, size, size % 2);
    try_request(data, size);
    return 0;
}
