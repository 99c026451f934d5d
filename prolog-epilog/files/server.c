/* Reads requests from the port, and works on them in as many threads as are waiting for the disk.
 */
#include "files.h"

#include <string.h>
#include <unistd.h>

constexpr int MAX_WORKERS = 32;

static struct {
    int port, window;
    GMutex reading, writing;
    int idle, workers; /* `workers` is guarded by `reading` */
    bool malformed;
    GAsyncQueue *ended;
} server;

static void send_reply(uint64_t unique, int error, const void *data, size_t size, uint64_t stale)
{
    struct {
        struct fuse_out_header header;
        struct fuse_notify_inval_inode_out inode;
    } order = {{sizeof order, FUSE_NOTIFY_INVAL_INODE, 0}, {.ino = stale}};
    struct {
        struct fuse_out_header header;
        char start[4096];
    } reply;
    reply.header = (struct fuse_out_header){
        .len = sizeof reply.header + size, .error = error, .unique = unique};
    /* One write for a small reply, so that the guest is woken once. */
    size_t first = MIN(size, sizeof reply.start);
    if (first > 0)
        memcpy(reply.start, data, first);

    g_mutex_lock(&server.writing);
    if (stale)
        write_all(server.port, &order, sizeof order);
    write_all(server.port, &reply, sizeof reply.header + first);
    if (size > first)
        write_all(server.port, (const char *)data + first, size - first);
    g_mutex_unlock(&server.writing);
}

void files_reply(uint64_t unique, ssize_t result, const void *data, uint64_t stale)
{
    send_reply(unique, result < 0 ? (int)result : 0, data, result > 0 ? (size_t)result : 0, stale);
}

/* The slot that a read or a write names, or FILE_SLOTS. The two have one form. */
static uint32_t slot_of(const struct fuse_in_header *header, enum fuse_opcode opcode)
{
    const struct fuse_read_in *in = (const struct fuse_read_in *)(header + 1);
    bool named = header->opcode == opcode && header->len == sizeof *header + sizeof *in &&
                 in->padding - 1 < FILE_SLOTS && in->size <= SLOT_SIZE;
    return named ? in->padding - 1 : FILE_SLOTS;
}

static bool read_request(struct fuse_in_header *header)
{
    if (!read_all(server.port, header, sizeof *header))
        return false;
    server.malformed = header->len < sizeof *header || header->len > MAX_FILE_MESSAGE;
    return !server.malformed && read_all(server.port, header + 1, header->len - sizeof *header);
}

/* Makes an ordinary write of one whose data are in the window. */
static void fetch_from_window(struct fuse_in_header *header)
{
    uint32_t slot = slot_of(header, FUSE_WRITE);
    struct fuse_write_in *in = (struct fuse_write_in *)(header + 1);
    if (slot < FILE_SLOTS && pread(server.window, in + 1, in->size, slot_offset(slot)) == in->size)
        header->len += in->size;
}

/* False leaves the reply to the port. */
static bool reply_through_window(const struct fuse_in_header *header, const char *data,
                                 ssize_t size)
{
    uint32_t slot = slot_of(header, FUSE_READ);
    if (slot == FILE_SLOTS || size <= 0 ||
        pwrite(server.window, data, size, slot_offset(slot)) != size)
        return false;
    send_reply(header->unique, (int)size, nullptr, 0, 0);
    return true;
}

static void answer(struct fuse_in_header *header, char *reply)
{
    fetch_from_window(header);
    ssize_t result = files_dispatch(header, reply);
    if (result != NO_REPLY && header->unique != 0 && !reply_through_window(header, reply, result))
        files_reply(header->unique, result, reply, 0);
}

static void *work(void *unused)
{
    g_autofree struct fuse_in_header *header = g_malloc(MAX_FILE_MESSAGE);
    g_autofree char *reply = g_malloc(MAX_FILE_TRANSFER);
    g_mutex_lock(&server.reading);
    while (read_request(header)) {
        if (files_is_ordered(header)) {
            answer(header, reply);
            continue;
        }
        if (g_atomic_int_dec_and_test(&server.idle) && server.workers < MAX_WORKERS) {
            server.workers++;
            g_atomic_int_inc(&server.idle);
            g_thread_unref(g_thread_new("files", work, nullptr));
        }
        g_mutex_unlock(&server.reading);
        answer(header, reply);
        g_atomic_int_inc(&server.idle);
        g_mutex_lock(&server.reading);
    }
    /* `reading` stays locked: nothing more is taken from this guest. */
    g_async_queue_push(server.ended, &server);
    return unused;
}

bool files_serve(int port, int window)
{
    server.window = window;
    server.port = port;
    server.idle = server.workers = 1;
    server.ended = g_async_queue_new();
    g_thread_unref(g_thread_new("files", work, nullptr));
    g_async_queue_pop(server.ended);
    return !server.malformed;
}
