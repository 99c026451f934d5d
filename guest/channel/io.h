/* Byte queues, whole reads and writes, and UNIX sockets. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct buffer {
    char *data;
    size_t start, end, capacity;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Room for `size` more bytes at the end. The caller advances `end`. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_free(struct buffer *buffer);

/* Each moves what it can. False means that the other end is gone. */
bool buffer_fill(struct buffer *buffer, int fd);
bool buffer_flush(struct buffer *buffer, int fd);

bool read_all(int fd, void *data, size_t size);
bool write_all(int fd, const void *data, size_t size);
/* Writes to a file that exists, such as a setting of the kernel's. */
bool write_text(const char *path, const char *text);
void set_nonblocking(int fd);
/* Before an exec: makes `sources` the descriptors 0, 1 and so on. */
void place_fds(int *sources, size_t count);

/* Each returns a descriptor, or -1 with errno set. */
int unix_listen(const char *path);
int unix_connect(const char *path);

constexpr int MAX_PASSED_FDS = 2;
/* Receiving is true if exactly `count` came. */
bool send_fds(int socket, const int *fds, size_t count);
bool receive_fds(int socket, int *fds, size_t count);

/* For free(). */
[[gnu::format(printf, 1, 2)]] char *format_text(const char *format, ...);
/* Writes 2 * size digits and a NUL. */
void put_hex(char *text, const void *data, size_t size);

int64_t monotonic_ms();
