/* Requests about open files. */
#include "files.h"

#include <fcntl.h>

#include "guest/channel/scope.h"

constexpr int OPENED_TO_EXECUTE = 0x20; /* the kernel's __FMODE_EXEC */
constexpr size_t MAX_COPY = 1 << 30;

static int host_flags(uint32_t guest_flags)
{
    return (int)(guest_flags & (O_ACCMODE | O_APPEND | O_TRUNC | O_SYNC | O_NOATIME)) | O_CLOEXEC;
}

static bool is_writable(uint32_t flags)
{
    return (flags & O_ACCMODE) != O_RDONLY;
}

ssize_t reply_with_handle(struct node *node, int *fd, bool writable, struct fuse_open_out *out)
{
    ssize_t result = describe_opening(node, *fd, writable, out);
    if (result > 0)
        out->fh = handle_add(node, steal_fd(fd));
    return result;
}

ssize_t do_open(const struct call *call)
{
    uint32_t flags = ((const struct fuse_open_in *)call->argument)->flags;
    /* Pipes, sockets and devices are the guest's own affair. */
    if (call->node->identity.type != S_IFREG)
        return -ENXIO;
    AUTO_CLOSE int file = node_open(call->node);
    if (file < 0 || ((flags & OPENED_TO_EXECUTE) && access(fd_path(file).text, X_OK)))
        return -errno;
    AUTO_CLOSE int fd = open(fd_path(file).text, host_flags(flags));
    if (fd < 0)
        return -errno;
    return reply_with_handle(call->node, &fd, is_writable(flags), (void *)call->reply);
}

/* Without a name, it is O_TMPFILE. */
ssize_t do_create(const struct call *call)
{
    const struct fuse_create_in *in = call->argument;
    struct created {
        struct fuse_entry_out entry;
        struct fuse_open_out opening;
    } *out = (void *)call->reply;
    const char *name = call->names[0] ? call->names[0] : ".";
    int flags = host_flags(in->flags) | (int)(in->flags & O_EXCL) |
                (call->names[0] ? O_CREAT | O_NOFOLLOW | O_NONBLOCK : O_TMPFILE);
    adopt_umask(in->umask);
    AUTO_CLOSE int folder = node_open(call->node);
    AUTO_CLOSE int fd = folder < 0 ? -1 : openat(folder, name, flags, in->mode & ~S_IFMT);
    ssize_t result = describe_entry(call->node, name, fd, &out->entry);
    if (result < 0)
        return result;
    g_autoptr(NodeRef) node = node_get(out->entry.nodeid);
    if (!node)
        return -ESTALE;
    result = reply_with_handle(node, &fd, is_writable(in->flags), &out->opening);
    if (result < 0)
        node_forget(node->id, 1);
    return result < 0 ? result : (ssize_t)sizeof *out;
}

/* The guest takes a short read for the end of the file. */
ssize_t do_read(const struct call *call)
{
    const struct fuse_read_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle || in->size > MAX_FILE_TRANSFER)
        return -EINVAL;
    size_t done = 0;
    for (ssize_t got = 1; got > 0 && done < in->size; done += got) {
        got = pread(handle->fd, call->reply + done, in->size - done, (off_t)(in->offset + done));
        if (got < 0)
            return -errno;
    }
    return (ssize_t)done;
}

static ssize_t reply_with_count(const struct call *call, ssize_t written)
{
    if (written < 0)
        return -errno;
    *(struct fuse_write_out *)call->reply = (struct fuse_write_out){.size = written};
    return sizeof(struct fuse_write_out);
}

ssize_t do_write(const struct call *call)
{
    const struct fuse_write_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle || in->size > call->payload_size || in->offset > INT64_MAX)
        return -EINVAL;
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&handle->writing);
    /* fcntl() may have changed O_APPEND since the file was opened, and a mapped page has a place.
     */
    int flags = fcntl(handle->fd, F_GETFL);
    int append = in->write_flags & FUSE_WRITE_CACHE ? 0 : (int)in->flags & O_APPEND;
    if ((flags & O_APPEND) != append && fcntl(handle->fd, F_SETFL, flags ^ O_APPEND))
        return -errno;
    return reply_with_count(call, pwrite(handle->fd, call->payload, in->size, (off_t)in->offset));
}

/* Closing a copy makes NFS write back and report its errors, as the user's close() would. */
ssize_t do_flush(const struct call *call)
{
    const struct fuse_flush_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    ssize_t result = result_of(close(dup(handle->fd)));
    locks_release_owner(handle->node, in->lock_owner);
    return result;
}

ssize_t do_fsync(const struct call *call)
{
    const struct fuse_fsync_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    return result_of(in->fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(handle->fd)
                                                            : fsync(handle->fd));
}

ssize_t do_release(const struct call *call)
{
    g_autoptr(HandleRef) handle = handle_get(((const struct fuse_release_in *)call->argument)->fh);
    if (!handle)
        return -EBADF;
    locks_release_handle(handle);
    handle_remove(handle->id);
    return 0;
}

ssize_t do_fallocate(const struct call *call)
{
    const struct fuse_fallocate_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    return result_of(fallocate(handle->fd, (int)in->mode, (off_t)in->offset, (off_t)in->length));
}

ssize_t do_lseek(const struct call *call)
{
    const struct fuse_lseek_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    off_t offset = lseek(handle->fd, (off_t)in->offset, (int)in->whence);
    if (offset < 0)
        return -errno;
    ((struct fuse_lseek_out *)call->reply)->offset = offset;
    return sizeof(struct fuse_lseek_out);
}

ssize_t do_copy_file_range(const struct call *call)
{
    const struct fuse_copy_file_range_in *in = call->argument;
    g_autoptr(HandleRef) source = handle_get(in->fh_in);
    g_autoptr(HandleRef) target = handle_get(in->fh_out);
    if (!source || !target)
        return -EBADF;
    off_t from = (off_t)in->off_in, to = (off_t)in->off_out;
    return reply_with_count(
        call, copy_file_range(source->fd, &from, target->fd, &to, MIN(in->len, MAX_COPY), 0));
}
