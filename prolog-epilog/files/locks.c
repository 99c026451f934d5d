/*
 * The guest's locks, as real locks on the host.
 *
 * flock() belongs to an open file, as a handle does. A record lock belongs to a process, so each
 * owner gets an open file of its own, which holds them as "open file description" locks.
 */
#include "files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "guest/channel/scope.h"

constexpr gulong RETRY_US = 10 * 1000;
constexpr int MAX_WAITERS = 65536;

struct owner {
    uint64_t token, handle;
    int fd;
    bool borrowed; /* `fd` is the handle's own open file */
};

struct locked_file {
    GSList *owners;
    int private_fd, claim_fd; /* for a shared-memory index, else -1 */
};

struct waiter {
    uint64_t unique;
    struct fuse_lk_in in;
};

static struct {
    GMutex mutex;
    GCond more_waiters;
    GHashTable *files; /* node to struct locked_file */
    GQueue waiters;
    GThread *retrier;
} locks;

static int reopen(int fd)
{
    int copy = open(fd_path(fd).text, O_RDWR | O_CLOEXEC);
    return copy >= 0 ? copy : open(fd_path(fd).text, (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
}

static void free_file(void *data)
{
    struct locked_file *file = data;
    scope_close(&file->private_fd);
    scope_close(&file->claim_fd);
    g_free(file);
}

/*
 * SQLite in WAL mode shares memory through NAME-shm, and two kernels don't see each other's writes
 * to it: real locks would lead both to corrupt the database. So the guest claims that whole file,
 * which makes it busy for everyone else, and its processes lock a private stand-in.
 */
static bool claim_if_shared_memory(const struct handle *handle, struct locked_file *file)
{
    g_mutex_lock(&files_mutex);
    bool is_index = handle->node->name && g_str_has_suffix(handle->node->name, "-shm");
    g_mutex_unlock(&files_mutex);
    if (!is_index)
        return true;
    file->claim_fd = reopen(handle->fd);
    file->private_fd = memfd_create("locks", MFD_CLOEXEC);
    if (file->claim_fd < 0 || file->private_fd < 0) {
        errno = ENOLCK;
        return false;
    }
    /* Who can only read it need only keep writers away. */
    bool reads = (fcntl(file->claim_fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
    return fcntl(file->claim_fd, F_OFD_SETLK,
                 &(struct flock){.l_type = reads ? F_RDLCK : F_WRLCK}) == 0;
}

/* For a file whose mode no longer lets it be opened. Two owners would not see each other's locks.
 */
static int borrow(const struct handle *handle, const struct locked_file *file)
{
    for (const GSList *item = file->owners; item; item = item->next) {
        const struct owner *owner = item->data;
        if (owner->borrowed && owner->handle == handle->id)
            return -1;
    }
    return fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
}

/* The descriptor that holds the owner's locks, or -1 with errno set. */
static int owner_fd(const struct handle *handle, uint64_t token)
{
    if (!locks.files)
        locks.files = g_hash_table_new_full(nullptr, nullptr, nullptr, free_file);
    struct locked_file *file = g_hash_table_lookup(locks.files, handle->node);
    if (!file) {
        file = g_new(struct locked_file, 1);
        *file = (struct locked_file){.private_fd = -1, .claim_fd = -1};
        g_hash_table_insert(locks.files, handle->node, file);
        if (!claim_if_shared_memory(handle, file)) {
            int cause = errno == EACCES ? EAGAIN : errno;
            g_hash_table_remove(locks.files, handle->node);
            errno = cause;
            return -1;
        }
    }
    for (GSList *item = file->owners; item; item = item->next)
        if (((struct owner *)item->data)->token == token)
            return ((struct owner *)item->data)->fd;
    int fd = reopen(file->private_fd >= 0 ? file->private_fd : handle->fd);
    bool borrowed = fd < 0 && errno == EACCES;
    if (borrowed)
        fd = borrow(handle, file);
    if (fd < 0) {
        errno = ENOLCK;
        return -1;
    }
    struct owner *owner = g_new(struct owner, 1);
    *owner = (struct owner){token, handle->id, fd, borrowed};
    file->owners = g_slist_prepend(file->owners, owner);
    return fd;
}

static void release(const struct node *node, const uint64_t *token, uint64_t handle)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&locks.mutex);
    struct locked_file *file = locks.files ? g_hash_table_lookup(locks.files, node) : nullptr;
    if (!file)
        return;
    for (GSList **link = &file->owners; *link;) {
        struct owner *owner = (*link)->data;
        if (token ? owner->token != *token : owner->handle != handle) {
            link = &(*link)->next;
            continue;
        }
        if (owner->borrowed)
            fcntl(owner->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
        close(owner->fd);
        g_free(owner);
        *link = g_slist_delete_link(*link, *link);
    }
    if (!file->owners)
        g_hash_table_remove(locks.files, node);
}

void locks_release_owner(const struct node *node, uint64_t owner)
{
    release(node, &owner, 0);
}

void locks_release_handle(const struct handle *handle)
{
    release(handle->node, nullptr, handle->id);
    /* Another request may hold a copy of the descriptor for a moment longer. */
    flock(handle->fd, LOCK_UN);
}

static struct flock host_range(const struct fuse_file_lock *lock)
{
    return (struct flock){.l_type = (short)lock->type,
                          .l_start = (off_t)lock->start,
                          .l_len =
                              lock->end >= INT64_MAX ? 0 : (off_t)(lock->end - lock->start + 1)};
}

ssize_t do_getlk(const struct call *call)
{
    const struct fuse_lk_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&locks.mutex);
    struct flock range = host_range(&in->lk);
    int fd = owner_fd(handle, in->owner);
    if (fd < 0 && errno == EAGAIN)
        range = (struct flock){.l_type = F_WRLCK};
    else if (fd < 0 || fcntl(fd, F_OFD_GETLK, &range))
        return -errno;
    *(struct fuse_file_lock *)call->reply = (struct fuse_file_lock){
        .type = range.l_type,
        .start = range.l_start,
        .end = range.l_len > 0 ? (uint64_t)range.l_start + range.l_len - 1 : INT64_MAX};
    return sizeof(struct fuse_lk_out);
}

static int take_lock(const struct handle *handle, const struct fuse_lk_in *in)
{
    if (in->lk_flags & FUSE_LK_FLOCK) {
        int kind = in->lk.type == F_RDLCK ? LOCK_SH : in->lk.type == F_WRLCK ? LOCK_EX : LOCK_UN;
        return flock(handle->fd, kind | LOCK_NB);
    }
    struct flock range = host_range(&in->lk);
    int fd = owner_fd(handle, in->owner);
    return fd < 0 ? -1 : fcntl(fd, F_OFD_SETLK, &range);
}

/* Replies, unless the lock is taken and the caller may wait. Needs the mutex. */
static bool try_lock(const struct waiter *waiter, bool may_wait)
{
    g_autoptr(HandleRef) handle = handle_get(waiter->in.fh);
    ssize_t result = handle ? result_of(take_lock(handle, &waiter->in)) : -EBADF;
    if (may_wait && (result == -EAGAIN || result == -EACCES))
        return false;
    /* Whoever held the lock before may have written. */
    bool stale = result == 0 && waiter->in.lk.type != F_UNLCK && handle->node->page_cached;
    files_reply(waiter->unique, result, nullptr, stale ? handle->node->id : 0);
    return true;
}

/* One thread tries for all waiters, since a thread blocked on a lock is hard to call back. */
static void *retry_waiters(void *unused)
{
    for (;; g_usleep(RETRY_US)) {
        g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&locks.mutex);
        while (locks.waiters.length == 0)
            g_cond_wait(&locks.more_waiters, &locks.mutex);
        for (guint left = locks.waiters.length; left > 0; left--) {
            struct waiter *waiter = g_queue_pop_head(&locks.waiters);
            if (try_lock(waiter, true))
                g_free(waiter);
            else
                g_queue_push_tail(&locks.waiters, waiter);
        }
    }
    return unused;
}

ssize_t do_setlk(const struct call *call)
{
    struct waiter waiter = {call->header->unique, *(const struct fuse_lk_in *)call->argument};
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&locks.mutex);
    if (try_lock(&waiter, call->header->opcode == FUSE_SETLKW))
        return NO_REPLY;
    if (locks.waiters.length >= MAX_WAITERS)
        return -ENOLCK;
    g_queue_push_tail(&locks.waiters, g_memdup2(&waiter, sizeof waiter));
    if (!locks.retrier)
        locks.retrier = g_thread_new("locks", retry_waiters, nullptr);
    g_cond_signal(&locks.more_waiters);
    return NO_REPLY;
}

/* Only a wait for a lock can be interrupted. Everything else ends by itself. */
ssize_t do_interrupt(const struct call *call)
{
    uint64_t unique = ((const struct fuse_interrupt_in *)call->argument)->unique;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&locks.mutex);
    for (GList *item = locks.waiters.head; item; item = item->next) {
        if (((struct waiter *)item->data)->unique == unique) {
            files_reply(unique, -EINTR, nullptr, 0);
            g_free(item->data);
            g_queue_delete_link(&locks.waiters, item);
            break;
        }
    }
    return NO_REPLY;
}
