#include "port.h"

#include <poll.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"

struct header {
    uint32_t type, size;
};

static int port = -1;
static bool stop_asked;

void port_use(int fd)
{
    port = fd;
}

void port_send(enum message type, const void *data, size_t size)
{
    struct header header = {type, size};
    if (!write_all(port, &header, sizeof header) || !write_all(port, data, size))
        _exit(1);
}

static struct header read_header()
{
    struct header header;
    if (!read_all(port, &header, sizeof header))
        _exit(1);
    if (header.size > (header.type == MESSAGE_STOP ? 0 : MAX_MESSAGE))
        give_up("the host sent an oversized message");
    stop_asked |= header.type == MESSAGE_STOP;
    return header;
}

struct bytes port_ask(enum message type, const void *data, size_t size)
{
    port_send(type, data, size);
    struct header header;
    do
        header = read_header();
    while (header.type == MESSAGE_STOP);
    struct bytes answer = {or_abort(calloc(1, header.size + 1)), header.size};
    if (header.type != type || !read_all(port, answer.data, answer.size))
        give_up("the host sent an unexpected message");
    return answer;
}

void port_wait(int other, int timeout_ms)
{
    struct pollfd fds[] = {{port, POLLIN, 0}, {other, POLLIN, 0}};
    if (poll(fds, COUNT_OF(fds), timeout_ms) > 0 && fds[0].revents &&
        read_header().type != MESSAGE_STOP)
        give_up("the host sent an unexpected message");
}

bool port_stop_asked()
{
    return stop_asked;
}

void give_up(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    port_send(MESSAGE_FAILED, text, strlen(text));
    port_linger();
}

void port_linger()
{
    for (char ignored[256]; read(port, ignored, sizeof ignored) > 0;) {
    }
    _exit(0);
}
