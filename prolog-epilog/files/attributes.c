/* Requests about a file's attributes. */
#include "files.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "guest/channel/scope.h"

static ssize_t reply_with_attributes(const struct call *call, int fd)
{
    struct stat file;
    if (fd < 0 || fstat(fd, &file))
        return -errno;
    if (S_ISDIR(file.st_mode) && file.st_nlink == 0)
        return -ESTALE;
    describe_attributes(call->node, &file, (void *)call->reply);
    return sizeof(struct fuse_attr_out);
}

/* The guest opens a pipe without us, so no handle leads to one that has lost its name. */
static ssize_t reply_for_unlinked_pipe(const struct call *call)
{
    g_mutex_lock(&files_mutex);
    g_autofree struct stat *file = g_memdup2(call->node->pipe, sizeof *file);
    g_mutex_unlock(&files_mutex);
    if (!file)
        return -ESTALE;
    file->st_nlink = 0;
    describe_attributes(call->node, file, (void *)call->reply);
    return sizeof(struct fuse_attr_out);
}

ssize_t do_getattr(const struct call *call)
{
    AUTO_CLOSE int fd = node_open(call->node);
    return fd < 0 && errno == ESTALE ? reply_for_unlinked_pipe(call)
                                     : reply_with_attributes(call, fd);
}

static struct timespec time_to_set(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
    if (now || !given)
        return (struct timespec){.tv_nsec = now ? UTIME_NOW : UTIME_OMIT};
    return (struct timespec){(time_t)seconds, nanoseconds};
}

/* An open file may be cut although its mode no longer allows writing. */
static int set_size(const struct fuse_setattr_in *in, const char *path)
{
    g_autoptr(HandleRef) handle = in->valid & FATTR_FH ? handle_get(in->fh) : nullptr;
    return handle ? ftruncate(handle->fd, (off_t)in->size) : truncate(path, (off_t)in->size);
}

ssize_t do_setattr(const struct call *call)
{
    const struct fuse_setattr_in *in = call->argument;
    AUTO_CLOSE int fd = node_open(call->node);
    if (fd < 0)
        return -errno;
    struct fd_path path = fd_path(fd);
    struct timespec times[] = {
        time_to_set(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_to_set(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime, in->mtimensec),
    };
    uid_t owner = in->valid & FATTR_UID ? in->uid : (uid_t)-1;
    gid_t group = in->valid & FATTR_GID ? in->gid : (gid_t)-1;
    if ((in->valid & (FATTR_UID | FATTR_GID)) && fchownat(fd, "", owner, group, AT_EMPTY_PATH))
        return -errno;
    if ((in->valid & FATTR_MODE) && chmod(path.text, in->mode & ~S_IFMT))
        return -errno;
    if ((in->valid & FATTR_SIZE) && set_size(in, path.text))
        return -errno;
    /* Cutting a file has set its times already, and needs fewer rights than setting them. */
    if (!(in->valid & FATTR_SIZE) && utimensat(AT_FDCWD, path.text, times, 0))
        return -errno;
    return reply_with_attributes(call, fd);
}

ssize_t do_access(const struct call *call)
{
    const struct fuse_access_in *in = call->argument;
    AUTO_CLOSE int fd = node_open(call->node);
    return result_of(fd < 0 ? -1 : access(fd_path(fd).text, (int)in->mask));
}

ssize_t do_statfs(const struct call *call)
{
    AUTO_CLOSE int fd = node_open(call->node);
    struct statfs host;
    if (fd < 0 || fstatfs(fd, &host))
        return -errno;
    *(struct fuse_kstatfs *)call->reply = (struct fuse_kstatfs){.blocks = host.f_blocks,
                                                                .bfree = host.f_bfree,
                                                                .bavail = host.f_bavail,
                                                                .files = host.f_files,
                                                                .ffree = host.f_ffree,
                                                                .bsize = host.f_bsize,
                                                                .namelen = host.f_namelen,
                                                                .frsize = host.f_frsize};
    return sizeof(struct fuse_statfs_out);
}

ssize_t do_setxattr(const struct call *call)
{
    const struct {
        uint32_t size, flags;
    } *in = call->argument;
    if (in->size > call->payload_size)
        return -EINVAL;
    AUTO_CLOSE int fd = node_open(call->node);
    if (fd < 0)
        return -errno;
    return result_of(
        setxattr(fd_path(fd).text, call->names[0], call->payload, in->size, (int)in->flags));
}

/* Without a name, it lists them. With size 0, it says how much room the answer needs. */
ssize_t do_getxattr(const struct call *call)
{
    size_t room = MIN(((const struct fuse_getxattr_in *)call->argument)->size, MAX_FILE_TRANSFER);
    AUTO_CLOSE int fd = node_open(call->node);
    if (fd < 0)
        return -errno;
    ssize_t size = call->names[0] ? getxattr(fd_path(fd).text, call->names[0], call->reply, room)
                                  : listxattr(fd_path(fd).text, call->reply, room);
    if (size < 0 || room > 0)
        return size < 0 ? -errno : size;
    *(struct fuse_getxattr_out *)call->reply = (struct fuse_getxattr_out){.size = size};
    return sizeof(struct fuse_getxattr_out);
}

ssize_t do_removexattr(const struct call *call)
{
    AUTO_CLOSE int fd = node_open(call->node);
    return result_of(fd < 0 ? -1 : removexattr(fd_path(fd).text, call->names[0]));
}
