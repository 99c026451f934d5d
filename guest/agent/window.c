/* Fetches large reads through the window, a disk that the host's file server fills. */
#include "agent.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "guest/channel/scope.h"

#define DISK "vda"
#define LARGE_READ ((size_t)32 * 1024)
/* Loading the driver takes as long as the port does for this much, and most starts need less. */
#define WORTH_A_DRIVER ((size_t)6 * 1024 * 1024)
#define PAGE ((size_t)4096)
#define HUGE_PAGE ((size_t)2 * 1024 * 1024)

static int devices;
static _Atomic int disk = -1;
static _Atomic uint64_t awaited[WINDOW_SLOTS]; /* the request that has the slot, or 0 */
static char *pages;

void window_prepare(void)
{
    devices = open("/dev", O_PATH | O_CLOEXEC);
}

static void *open_disk(void *unused)
{
    load_modules("disk");
    /* One huge page makes a request of a few long pieces. */
    char *area = or_abort(aligned_alloc(HUGE_PAGE, HUGE_PAGE));
    madvise(area, HUGE_PAGE, MADV_HUGEPAGE);
    pages = area + PAGE;
    disk = openat(devices, DISK, O_RDONLY | O_DIRECT | O_CLOEXEC);
    return unused;
}

void window_offer(struct fuse_in_header *request)
{
    struct fuse_read_in *read = (struct fuse_read_in *)(request + 1);
    if (request->opcode != FUSE_READ || read->size < LARGE_READ)
        return;
    static size_t asked;
    pthread_t thread;
    if (asked < WORTH_A_DRIVER && (asked += read->size) >= WORTH_A_DRIVER &&
        pthread_create(&thread, NULL, open_disk, NULL) == 0)
        pthread_detach(thread);
    for (uint32_t slot = 0; disk >= 0 && slot < WINDOW_SLOTS; slot++) {
        if (awaited[slot] == 0) {
            awaited[slot] = request->unique;
            read->padding = slot + 1;
            return;
        }
    }
}

const char *window_take(struct fuse_out_header *reply)
{
    size_t slot = 0;
    while (slot < WINDOW_SLOTS && awaited[slot] != reply->unique)
        slot++;
    if (slot == WINDOW_SLOTS)
        return NULL;
    char *whole = NULL;
    if (reply->error > 0) {
        size_t size = reply->error, rounded = (size + PAGE - 1) / PAGE * PAGE;
        bool fetched =
            size <= MAX_FILE_TRANSFER &&
            pread(disk, pages, rounded, (off_t)(slot * MAX_FILE_TRANSFER)) == (ssize_t)rounded;
        reply->len = sizeof *reply + (fetched ? size : 0);
        reply->error = fetched ? 0 : -EIO;
        whole = memcpy(pages - sizeof *reply, reply, sizeof *reply);
    }
    awaited[slot] = 0;
    return whole;
}
