/* Carries FUSE messages between the guest's kernel and the file server on the host. */
#include "agent.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "guest/channel/scope.h"

constexpr int HOLD_MS = 20;
constexpr size_t SMALL_REQUEST = 4096;

static int fuse_device, files_port;

/* It fails only for a request that its caller has given up. */
static void give_to_kernel(const char *message, size_t size)
{
    [[maybe_unused]] ssize_t ignored = write(fuse_device, message, size);
}

static void answer_here(const struct fuse_in_header *request, int error)
{
    struct fuse_out_header reply = {sizeof reply, error, request->unique};
    give_to_kernel((const char *)&reply, sizeof reply);
}

/* Nobody waits for the closing of a file that was only read, unless that frees a lock. */
static bool can_wait(const struct fuse_in_header *request)
{
    static bool has_locked;
    has_locked |= request->opcode == FUSE_SETLK || request->opcode == FUSE_SETLKW;
    return !has_locked && (request->opcode == FUSE_RELEASE || request->opcode == FUSE_RELEASEDIR) &&
           (((const struct fuse_release_in *)(request + 1))->flags & O_ACCMODE) == O_RDONLY;
}

static void send_to_host(struct buffer *held, const struct fuse_in_header *request)
{
    if (request && request->len < SMALL_REQUEST) {
        buffer_append(held, request, request->len);
        request = nullptr;
    }
    if (!buffer_flush(held, files_port) ||
        (request && !write_all(files_port, request, request->len)))
        _exit(1);
}

/* Each trip to the host interrupts the guest twice, so some requests share one or take none. */
static void *forward_requests(void *unused)
{
    struct fuse_in_header *request = window_request_buffer();
    for (struct buffer held = {};;) {
        if (buffer_size(&held) > 0 &&
            (buffer_size(&held) >= SMALL_REQUEST ||
             poll(&(struct pollfd){fuse_device, POLLIN, 0}, 1, HOLD_MS) <= 0))
            send_to_host(&held, nullptr);
        ssize_t size = read(fuse_device, request, MAX_FILE_MESSAGE);
        if (size < 0 && (errno == EINTR || errno == ENOENT))
            continue;
        if (size <= 0)
            _exit(1);
        if (request->opcode == FUSE_IOCTL) { /* mostly isatty() */
            answer_here(request, -ENOTTY);
        } else if (can_wait(request)) {
            answer_here(request, 0);
            request->unique = 0;
            buffer_append(&held, request, request->len);
        } else {
            window_offer(request);
            send_to_host(&held, request);
        }
    }
    return unused;
}

static size_t length_of(const char *message)
{
    struct fuse_out_header header;
    memcpy(&header, message, sizeof header);
    if (header.len < sizeof header || header.len > MAX_FILE_MESSAGE)
        _exit(1);
    return header.len;
}

/* Waits until the message at `offset` is whole, and returns its length. */
static size_t await_message(struct buffer *in, size_t offset)
{
    while (buffer_size(in) < offset + sizeof(struct fuse_out_header) ||
           buffer_size(in) < offset + length_of(in->data + in->start + offset))
        if (!buffer_fill(in, files_port))
            _exit(1);
    return length_of(in->data + in->start + offset);
}

static void *give_pair(void *argument)
{
    AUTO_FREE char *pair = argument;
    size_t first = length_of(pair);
    give_to_kernel(pair, first);
    give_to_kernel(pair + first, length_of(pair + first));
    return nullptr;
}

void forward_files(int device, int port)
{
    fuse_device = device;
    files_port = port;
    pthread_t thread;
    if (pthread_create(&thread, nullptr, forward_requests, nullptr))
        _exit(1);
    for (struct buffer in = {};;) {
        size_t size = await_message(&in, 0);
        struct fuse_out_header header;
        memcpy(&header, in.data + in.start, sizeof header);
        if (header.unique != 0) {
            const char *fetched = window_take(&header);
            give_to_kernel(fetched ? fetched : in.data + in.start, header.len);
        } else {
            /*
             * An order to drop a file's pages, then the reply that has to wait for it. Dropping
             * waits for reads under way, whose replies only this thread can bring.
             */
            size += await_message(&in, size);
            char *pair = memcpy(or_abort(malloc(size)), in.data + in.start, size);
            if (pthread_create(&thread, nullptr, give_pair, pair) || pthread_detach(thread))
                _exit(1);
        }
        in.start += size;
    }
}
