/* Requests about the names in a folder. */
#include "files.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "guest/channel/scope.h"

constexpr size_t LISTING_SIZE = 32 * 1024;

void adopt_umask(uint32_t mask)
{
    unshare(CLONE_FS);
    umask(mask);
}

static ssize_t reply_with_entry(const struct call *call, int folder)
{
    AUTO_CLOSE int fd = entry_open(call->node, folder, call->names[0], true);
    return describe_entry(call->node, call->names[0], fd, (void *)call->reply);
}

/* A folder that someone has removed may have a successor, which ESTALE sends the guest to find. */
static ssize_t reply_with_absence(const struct call *call, int folder)
{
    struct stat file;
    if (fstat(folder, &file) || file.st_nlink == 0)
        return -ESTALE;
    return is_settled(&file) ? describe_absence((void *)call->reply) : -ENOENT;
}

ssize_t do_lookup(const struct call *call)
{
    AUTO_CLOSE int folder = node_open(call->node);
    if (folder < 0)
        return -errno;
    ssize_t result = reply_with_entry(call, folder);
    return result == -ENOENT ? reply_with_absence(call, folder) : result;
}

ssize_t do_forget(const struct call *call)
{
    node_forget(call->header->nodeid, ((const struct fuse_forget_in *)call->argument)->nlookup);
    return NO_REPLY;
}

ssize_t do_batch_forget(const struct call *call)
{
    const struct fuse_forget_one *items = (const void *)call->payload;
    for (size_t i = 0; i < call->payload_size / sizeof *items; i++)
        node_forget(items[i].nodeid, items[i].nlookup);
    return NO_REPLY;
}

ssize_t do_readlink(const struct call *call)
{
    AUTO_CLOSE int fd = node_open(call->node);
    ssize_t size = fd < 0 ? -1 : readlinkat(fd, "", call->reply, PATH_MAX - 1);
    return size < 0 ? -errno : size;
}

ssize_t do_symlink(const struct call *call)
{
    AUTO_CLOSE int folder = node_open(call->node);
    if (folder < 0 || symlinkat(call->names[1], folder, call->names[0]))
        return -errno;
    return reply_with_entry(call, folder);
}

ssize_t do_mknod(const struct call *call)
{
    const struct fuse_mknod_in *in = call->argument;
    adopt_umask(in->umask);
    AUTO_CLOSE int folder = node_open(call->node);
    if (folder < 0 || mknodat(folder, call->names[0], in->mode, in->rdev))
        return -errno;
    return reply_with_entry(call, folder);
}

ssize_t do_mkdir(const struct call *call)
{
    const struct fuse_mkdir_in *in = call->argument;
    adopt_umask(in->umask);
    AUTO_CLOSE int folder = node_open(call->node);
    if (folder < 0 || mkdirat(folder, call->names[0], in->mode))
        return -errno;
    return reply_with_entry(call, folder);
}

ssize_t do_link(const struct call *call)
{
    g_autoptr(NodeRef) source = node_get(((const struct fuse_link_in *)call->argument)->oldnodeid);
    if (!source)
        return -ESTALE;
    AUTO_CLOSE int fd = node_open(source);
    AUTO_CLOSE int folder = fd < 0 ? -1 : node_open(call->node);
    if (folder < 0 || linkat(AT_FDCWD, fd_path(fd).text, folder, call->names[0], AT_SYMLINK_FOLLOW))
        return -errno;
    return reply_with_entry(call, folder);
}

ssize_t do_unlink(const struct call *call)
{
    AUTO_CLOSE int folder = node_open(call->node);
    int flags = call->header->opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    return result_of(folder < 0 ? -1 : unlinkat(folder, call->names[0], flags));
}

ssize_t do_rename(const struct call *call)
{
    const struct fuse_rename_in *in = call->argument;
    unsigned flags = call->header->opcode == FUSE_RENAME2
                         ? ((const struct fuse_rename2_in *)call->argument)->flags
                         : 0;
    g_autoptr(NodeRef) target = node_get(in->newdir);
    if (!target)
        return -ESTALE;
    AUTO_CLOSE int from = node_open(call->node);
    AUTO_CLOSE int to = from < 0 ? -1 : node_open(target);
    if (to < 0 || renameat2(from, call->names[0], to, call->names[1], flags))
        return -errno;
    node_renamed(target, to, call->names[1]);
    if (flags & RENAME_EXCHANGE)
        node_renamed(call->node, from, call->names[0]);
    return 0;
}

ssize_t do_opendir(const struct call *call)
{
    AUTO_CLOSE int folder = node_open(call->node);
    AUTO_CLOSE int fd =
        folder < 0 ? -1 : open(fd_path(folder).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : reply_with_handle(call->node, &fd, false, (void *)call->reply);
}

/* Saves the guest a lookup for each name. Listing a folder must not set off the automounter. */
static void describe_listed(struct node *parent, int folder, const struct dirent64 *listed,
                            struct fuse_entry_out *out)
{
    if (!parent->settled || strcmp(listed->d_name, ".") == 0 || strcmp(listed->d_name, "..") == 0)
        return;
    AUTO_CLOSE int fd = entry_open(parent, folder, listed->d_name, false);
    struct statfs filesystem;
    if (fd >= 0 && (listed->d_type == DT_REG || listed->d_type == DT_LNK ||
                    (fstatfs(fd, &filesystem) == 0 && filesystem.f_type != AUTOFS_SUPER_MAGIC)))
        describe_entry(parent, listed->d_name, fd, out);
}

ssize_t do_readdir(const struct call *call)
{
    const struct fuse_read_in *in = call->argument;
    g_autoptr(HandleRef) handle = handle_get(in->fh);
    if (!handle)
        return -EBADF;
    size_t room = MIN(in->size, LISTING_SIZE);
    size_t prefix = call->header->opcode == FUSE_READDIRPLUS ? sizeof(struct fuse_entry_out) : 0;
    g_autofree char *listing = g_malloc(room + 1);
    /* The guest's kernel reads one open folder from one thread at a time. */
    ssize_t size = lseek(handle->fd, (off_t)in->offset, SEEK_SET) < 0
                       ? -1
                       : getdents64(handle->fd, listing, room);
    if (size < 0)
        return -errno;

    size_t used = 0;
    const struct dirent64 *listed;
    for (ssize_t at = 0; at < size; at += listed->d_reclen) {
        listed = (const void *)(listing + at);
        size_t length = strlen(listed->d_name);
        size_t needed = prefix + FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + length);
        if (used + needed > room)
            break;
        char *item = memset(call->reply + used, 0, needed);
        if (prefix)
            describe_listed(handle->node, handle->fd, listed, (void *)item);
        struct fuse_dirent *name = (void *)(item + prefix);
        name->ino = guest_inode(handle->node->identity.device, listed->d_ino);
        name->off = listed->d_off;
        name->namelen = length;
        name->type = listed->d_type;
        memcpy(name->name, listed->d_name, length);
        used += needed;
    }
    return (ssize_t)used;
}
