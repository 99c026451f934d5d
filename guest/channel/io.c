#include "io.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#include "scope.h"

constexpr size_t FILL_SIZE = 260 * 1024;

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t held = buffer_size(buffer);
    /* Moving only when half is spent keeps the cost of a byte constant. */
    if (buffer->start > 0 && buffer->start >= held) {
        memmove(buffer->data, buffer->data + buffer->start, held);
        buffer->start = 0;
        buffer->end = held;
    }
    if (!buffer->data || buffer->capacity - buffer->end < size) {
        buffer->capacity = 2 * buffer->end + size + 1;
        buffer->data = or_abort(realloc(buffer->data, buffer->capacity));
    }
    return buffer->data + buffer->end;
}

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), data, size);
    buffer->end += size;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){};
}

bool buffer_fill(struct buffer *buffer, int fd)
{
    ssize_t got = read(fd, buffer_reserve(buffer, FILL_SIZE), FILL_SIZE);
    if (got > 0)
        buffer->end += got;
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

bool buffer_flush(struct buffer *buffer, int fd)
{
    while (buffer_size(buffer) > 0) {
        ssize_t sent = write(fd, buffer->data + buffer->start, buffer_size(buffer));
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        buffer->start += sent;
    }
    return true;
}

/* A descriptor that we inherit may be non-blocking, and is not ours to change. */
static bool may_retry(int fd, short event)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = event}, 1, -1) > 0 || errno == EINTR;
    return errno == EINTR;
}

bool read_all(int fd, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(fd, (char *)data + done, size - done);
        if (got > 0)
            done += got;
        else if (got == 0 || !may_retry(fd, POLLIN))
            return false;
    }
    return true;
}

bool write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = write(fd, (const char *)data + done, size - done);
        if (sent >= 0)
            done += sent;
        else if (!may_retry(fd, POLLOUT))
            return false;
    }
    return true;
}

bool write_text(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, text, strlen(text));
}

void set_nonblocking(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

void place_fds(int *sources, size_t count)
{
    /* Out of the way first, since one may have the number that another is to get. */
    for (size_t fd = 0; fd < count; fd++)
        sources[fd] = fcntl(sources[fd], F_DUPFD_CLOEXEC, count);
    for (size_t fd = 0; fd < count; fd++)
        dup2(sources[fd], (int)fd);
}

static int unix_socket(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(address->sun_path, path, strlen(path) + 1);
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

int unix_listen(const char *path)
{
    struct sockaddr_un address;
    AUTO_CLOSE int fd = unix_socket(path, &address);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, SOMAXCONN))
        return -1;
    return steal_fd(&fd);
}

int unix_connect(const char *path)
{
    struct sockaddr_un address;
    AUTO_CLOSE int fd = unix_socket(path, &address);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address))
        return -1;
    return steal_fd(&fd);
}

union room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

bool send_fds(int socket, const int *fds, size_t count)
{
    union room room = {};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1};
    if (count > 0) {
        message.msg_control = &room;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
        room.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof *fds),
                                       .cmsg_level = SOL_SOCKET,
                                       .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&room.header), fds, count * sizeof *fds);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

bool receive_fds(int socket, int *fds, size_t count)
{
    union room room = {};
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = sizeof room};
    ssize_t got;
    while ((got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {
    }
    if (got != 1 || room.header.cmsg_len != CMSG_LEN(count * sizeof *fds))
        return false;
    memcpy(fds, CMSG_DATA(&room.header), count * sizeof *fds);
    return true;
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_abort(length < 0 ? nullptr : text);
}

void put_hex(char *text, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sprintf(text + 2 * i, "%02x", ((const unsigned char *)data)[i]);
}

int64_t monotonic_ms()
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
