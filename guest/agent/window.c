/* The guest's side of the window, the disk that carries large reads in and large output out. */
#include "agent.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "guest/channel/modules.h"
#include "guest/channel/scope.h"

#define DISK "vda"
#define LARGE ((size_t)64 * 1024)
/* Loading the driver takes as long as a port does for this much, and most starts need less. */
#define WORTH_A_DRIVER ((size_t)6 * 1024 * 1024)
#define PAGE ((size_t)4096)
#define HUGE_PAGE ((size_t)2 * 1024 * 1024)

static int initramfs, devices, disk = -1;
static char *pages; /* room for a slot, and before it for a header */

void window_prepare(void)
{
    initramfs = open("/", O_PATH | O_CLOEXEC);
    devices = open("/dev", O_PATH | O_CLOEXEC);
}

/* If any of this fails, the ports go on doing the work. */
static void open_disk(void)
{
    /* The first process has left the initramfs, and the forwarder has no /proc. */
    AUTO_CLOSE int folder = open(".", O_PATH | O_CLOEXEC);
    if (folder < 0 || fchdir(initramfs))
        return;
    free(insert_modules("modules/disk/*.ko"));
    /* One huge page makes a request of a few long pieces. */
    char *area = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fchdir(folder) || area == MAP_FAILED)
        return;
    madvise(area, HUGE_PAGE, MADV_HUGEPAGE);
    madvise(area, HUGE_PAGE, MADV_DONTFORK);
    pages = area + PAGE;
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

static _Atomic uint64_t awaited[READ_SLOTS]; /* the request that has the slot, or 0 */

void window_offer(struct fuse_in_header *request)
{
    struct fuse_read_in *read = (struct fuse_read_in *)(request + 1);
    if (request->opcode != FUSE_READ || !is_worth_it(read->size))
        return;
    for (uint32_t slot = 0; slot < READ_SLOTS; slot++) {
        if (awaited[slot] == 0) {
            awaited[slot] = request->unique;
            read->padding = slot + 1;
            return;
        }
    }
}

const char *window_take(struct fuse_out_header *reply)
{
    uint32_t slot = 0;
    while (slot < READ_SLOTS && awaited[slot] != reply->unique)
        slot++;
    if (slot == READ_SLOTS)
        return NULL;
    char *whole = NULL;
    if (reply->error > 0) {
        size_t size = reply->error;
        bool fetched = size <= SLOT_SIZE &&
                       pread(disk, pages, whole_pages(size), slot_offset(slot)) >= reply->error;
        reply->len = sizeof *reply + (fetched ? size : 0);
        reply->error = fetched ? 0 : -EIO;
        whole = memcpy(pages - sizeof *reply, reply, sizeof *reply);
    }
    awaited[slot] = 0;
    return whole;
}

static bool unread[OUTPUT_SLOTS];

size_t window_send(uint32_t session, int stream, int pipe, size_t most, struct buffer *port)
{
    int waiting = 0;
    ioctl(pipe, FIONREAD, &waiting);
    size_t size = (size_t)waiting < most ? (size_t)waiting : most;
    const bool *vacant = memchr(unread, false, sizeof unread);
    if (!vacant || !is_worth_it(size))
        return 0;
    ssize_t got = read(pipe, pages, size);
    if (got <= 0)
        return 0;
    struct bulk bulk = {.stream = stream, .slot = vacant - unread, .size = got};
    unread[bulk.slot] =
        pwrite(disk, pages, whole_pages(got), slot_offset(READ_SLOTS + bulk.slot)) >= got;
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
