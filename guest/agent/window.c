/* The guest's side of the window: the disk that carries large reads, writes and output. */
#include "agent.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "guest/channel/scope.h"
#include "guest/system/modules.h"

#define DISK "vda"
constexpr size_t LARGE = 64 * 1024;
/* Loading the driver takes as long as a port does for this much, and most starts need less. */
constexpr size_t WORTH_A_DRIVER = 6 * 1024 * 1024;
constexpr size_t PAGE = 4096;
constexpr size_t HUGE_PAGE = 2 * 1024 * 1024;
constexpr size_t WRITE_HEAD = sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in);

static int initramfs, devices, disk = -1;
static char *pages; /* for replies in the forwarder, and for output in the first process */

void window_prepare()
{
    initramfs = open("/", O_PATH | O_CLOEXEC);
    devices = open("/dev", O_PATH | O_CLOEXEC);
}

/* For direct I/O, with a page before it for a header. A huge page makes for few, long pieces. */
static char *slot_buffer()
{
    char *area =
        mmap(nullptr, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        abort();
    madvise(area, HUGE_PAGE, MADV_HUGEPAGE);
    madvise(area, HUGE_PAGE, MADV_DONTFORK);
    return area + PAGE;
}

/* If this fails, the ports go on doing the work. */
static void open_disk()
{
    /* The first process has left the initramfs, and the forwarder has no /proc to name it by. */
    AUTO_CLOSE int folder = open(".", O_PATH | O_CLOEXEC);
    if (folder < 0 || fchdir(initramfs))
        return;
    free(insert_modules("modules/disk/*.ko"));
    pages = slot_buffer();
    if (fchdir(folder) == 0)
        disk = openat(devices, DISK, O_RDWR | O_DIRECT | O_CLOEXEC);
}

static bool is_worth_it(size_t size)
{
    static size_t so_far;
    if (size >= LARGE && so_far < WORTH_A_DRIVER && (so_far += size) >= WORTH_A_DRIVER)
        open_disk();
    return size >= LARGE && disk >= 0;
}

static size_t whole_pages(size_t size)
{
    return (size + PAGE - 1) / PAGE * PAGE;
}

static bool fill_slot(uint32_t slot, char *data, size_t size)
{
    memset(data + size, 0, whole_pages(size) - size);
    return pwrite(disk, data, whole_pages(size), slot_offset(slot)) >= (ssize_t)size;
}

static _Atomic uint64_t holders[FILE_SLOTS]; /* the request that has the slot, or 0 */

/* FILE_SLOTS if there is none. */
static uint32_t slot_of(uint64_t holder)
{
    uint32_t slot = 0;
    while (slot < FILE_SLOTS && holders[slot] != holder)
        slot++;
    return slot;
}

struct fuse_in_header *window_request_buffer()
{
    return (struct fuse_in_header *)(slot_buffer() - WRITE_HEAD);
}

void window_offer(struct fuse_in_header *request)
{
    struct fuse_read_in *in = (struct fuse_read_in *)(request + 1); /* a write's has its form */
    bool writes = request->opcode == FUSE_WRITE;
    uint32_t slot = slot_of(0);
    if (!(writes || request->opcode == FUSE_READ) || slot == FILE_SLOTS || !is_worth_it(in->size) ||
        (writes && !fill_slot(slot, (char *)request + WRITE_HEAD, in->size)))
        return;
    holders[slot] = request->unique;
    in->padding = slot + 1;
    if (writes)
        request->len = WRITE_HEAD;
}

const char *window_take(struct fuse_out_header *reply)
{
    uint32_t slot = slot_of(reply->unique);
    if (slot == FILE_SLOTS)
        return nullptr;
    char *whole = nullptr;
    if (reply->error > 0) {
        size_t size = reply->error;
        bool fetched = size <= SLOT_SIZE &&
                       pread(disk, pages, whole_pages(size), slot_offset(slot)) >= reply->error;
        reply->len = sizeof *reply + (fetched ? size : 0);
        reply->error = fetched ? 0 : -EIO;
        whole = memcpy(pages - sizeof *reply, reply, sizeof *reply);
    }
    holders[slot] = 0;
    return whole;
}

static bool unread[OUTPUT_SLOTS];

size_t window_send(uint32_t session, int stream, int pipe, size_t most, struct buffer *port)
{
    int waiting = 0;
    ioctl(pipe, FIONREAD, &waiting);
    size_t size = (size_t)waiting < most ? (size_t)waiting : most;
    const bool *vacant = memchr(unread, false, sizeof unread);
    ssize_t got = vacant && is_worth_it(size) ? read(pipe, pages, size) : 0;
    if (got <= 0)
        return 0;
    struct bulk bulk = {.stream = stream, .slot = vacant - unread, .size = got};
    unread[bulk.slot] = fill_slot(FILE_SLOTS + bulk.slot, pages, got);
    if (unread[bulk.slot])
        frame_put(port, FRAME_BULK, session, &bulk, sizeof bulk);
    else
        frame_put(port, stream, session, pages, got);
    return got;
}

void window_release(const struct frame *frame)
{
    struct bulk bulk;
    memcpy(&bulk, frame->data, sizeof bulk);
    unread[bulk.slot % OUTPUT_SLOTS] = false;
}
