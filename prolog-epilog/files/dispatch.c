/* Checks the shape of a request, and hands it to its operation. */
#include "files.h"

#include <string.h>

constexpr int LEAST_MINOR_VERSION =
    39; /* Linux 6.6: shared mappings of files that bypass the cache */
constexpr int OPCODE_TMPFILE = 51;
constexpr unsigned FLAG2_DIRECT_IO_ALLOW_MMAP = 1U << 4;
constexpr unsigned FLAG_INIT_EXT = 1U << 30;
constexpr unsigned FLAG_HANDLE_KILLPRIV_V2 = 1U << 28;

static ssize_t do_init(const struct call *call)
{
    const uint32_t *version = call->argument;
    if (version[0] != FUSE_KERNEL_VERSION || version[1] < LEAST_MINOR_VERSION)
        return -EPROTO;
    *(struct fuse_init_out *)call->reply = (struct fuse_init_out){
        .major = FUSE_KERNEL_VERSION,
        .minor = LEAST_MINOR_VERSION,
        .max_readahead = MAX_FILE_TRANSFER,
        .flags = FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_ATOMIC_O_TRUNC |
                 FUSE_BIG_WRITES | FUSE_DONT_MASK | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS |
                 FUSE_READDIRPLUS_AUTO | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES |
                 FUSE_CACHE_SYMLINKS | FLAG_HANDLE_KILLPRIV_V2 | FLAG_INIT_EXT,
        .flags2 = FLAG2_DIRECT_IO_ALLOW_MMAP,
        /* A release that queues behind read-ahead would keep a lock past its close(). */
        .max_background = UINT16_MAX,
        .congestion_threshold = 64,
        .max_write = MAX_FILE_TRANSFER,
        .time_gran = 1,
        .max_pages = MAX_FILE_TRANSFER / 4096,
    };
    return sizeof(struct fuse_init_out);
}

#define TAKES(type) .argument_size = sizeof(struct type)

static const struct shape {
    operation *run;
    size_t argument_size;
    unsigned names;
    bool free_text; /* its last name is no name in a folder */
    bool nodeless, ordered;
} shapes[] = {
    [FUSE_INIT] = {do_init, .argument_size = 2 * sizeof(uint32_t), .nodeless = true},
    [FUSE_LOOKUP] = {do_lookup, .names = 1},
    [FUSE_FORGET] = {do_forget, TAKES(fuse_forget_in), .nodeless = true, .ordered = true},
    [FUSE_BATCH_FORGET] = {do_batch_forget, TAKES(fuse_batch_forget_in), .nodeless = true,
                           .ordered = true},
    [FUSE_READLINK] = {do_readlink},
    [FUSE_SYMLINK] = {do_symlink, .names = 2, .free_text = true},
    [FUSE_MKNOD] = {do_mknod, TAKES(fuse_mknod_in), .names = 1},
    [FUSE_MKDIR] = {do_mkdir, TAKES(fuse_mkdir_in), .names = 1},
    [FUSE_UNLINK] = {do_unlink, .names = 1},
    [FUSE_RMDIR] = {do_unlink, .names = 1},
    [FUSE_RENAME] = {do_rename, TAKES(fuse_rename_in), .names = 2},
    [FUSE_RENAME2] = {do_rename, TAKES(fuse_rename2_in), .names = 2},
    [FUSE_LINK] = {do_link, TAKES(fuse_link_in), .names = 1},
    [FUSE_OPENDIR] = {do_opendir},
    [FUSE_READDIR] = {do_readdir, TAKES(fuse_read_in)},
    [FUSE_READDIRPLUS] = {do_readdir, TAKES(fuse_read_in)},
    [FUSE_GETATTR] = {do_getattr},
    [FUSE_SETATTR] = {do_setattr, TAKES(fuse_setattr_in)},
    [FUSE_ACCESS] = {do_access, TAKES(fuse_access_in)},
    [FUSE_STATFS] = {do_statfs},
    /* Size and flags: the rest of fuse_setxattr_in is sent only to servers that ask. */
    [FUSE_SETXATTR] = {do_setxattr, .argument_size = 2 * sizeof(uint32_t), .names = 1,
                       .free_text = true},
    [FUSE_GETXATTR] = {do_getxattr, TAKES(fuse_getxattr_in), .names = 1, .free_text = true},
    [FUSE_LISTXATTR] = {do_getxattr, TAKES(fuse_getxattr_in)},
    [FUSE_REMOVEXATTR] = {do_removexattr, .names = 1, .free_text = true},
    [FUSE_OPEN] = {do_open, TAKES(fuse_open_in)},
    [FUSE_CREATE] = {do_create, TAKES(fuse_create_in), .names = 1},
    [OPCODE_TMPFILE] = {do_create, TAKES(fuse_create_in)},
    [FUSE_READ] = {do_read, TAKES(fuse_read_in)},
    [FUSE_WRITE] = {do_write, TAKES(fuse_write_in)},
    [FUSE_FLUSH] = {do_flush, TAKES(fuse_flush_in)},
    [FUSE_FSYNC] = {do_fsync, TAKES(fuse_fsync_in)},
    [FUSE_FSYNCDIR] = {do_fsync, TAKES(fuse_fsync_in)},
    /* close() does not wait for a release, yet what follows it must find the locks gone. */
    [FUSE_RELEASE] = {do_release, TAKES(fuse_release_in), .ordered = true},
    [FUSE_RELEASEDIR] = {do_release, TAKES(fuse_release_in), .ordered = true},
    [FUSE_FALLOCATE] = {do_fallocate, TAKES(fuse_fallocate_in)},
    [FUSE_LSEEK] = {do_lseek, TAKES(fuse_lseek_in)},
    [FUSE_COPY_FILE_RANGE] = {do_copy_file_range, TAKES(fuse_copy_file_range_in)},
    [FUSE_GETLK] = {do_getlk, TAKES(fuse_lk_in)},
    [FUSE_SETLK] = {do_setlk, TAKES(fuse_lk_in)},
    /* Ordered, so that an interrupt finds the waiter that it is meant for. */
    [FUSE_SETLKW] = {do_setlk, TAKES(fuse_lk_in), .ordered = true},
    [FUSE_INTERRUPT] = {do_interrupt, TAKES(fuse_interrupt_in), .nodeless = true, .ordered = true},
};

static const struct shape *shape_of(const struct fuse_in_header *header)
{
    bool known = header->opcode < G_N_ELEMENTS(shapes) && shapes[header->opcode].run;
    return known ? &shapes[header->opcode] : nullptr;
}

bool files_is_ordered(const struct fuse_in_header *header)
{
    return shape_of(header) && shape_of(header)->ordered;
}

static bool is_plain_name(const char *name)
{
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

ssize_t files_dispatch(const struct fuse_in_header *header, char *reply)
{
    const struct shape *shape = shape_of(header);
    if (!shape)
        return -ENOSYS;
    const char *end = (const char *)header + header->len;
    if (header->len < sizeof *header + shape->argument_size)
        return -EINVAL;
    struct call call = {.header = header, .argument = header + 1};
    call.reply = reply;
    call.payload = (const char *)call.argument + shape->argument_size;
    for (unsigned i = 0; i < shape->names; i++) {
        const char *nul = memchr(call.payload, '\0', end - call.payload);
        if (!nul || !(is_plain_name(call.payload) || (shape->free_text && i + 1 == shape->names)))
            return -EINVAL;
        call.names[i] = call.payload;
        call.payload = nul + 1;
    }
    call.payload_size = end - call.payload;

    g_autoptr(NodeRef) node = shape->nodeless ? nullptr : node_get(header->nodeid);
    call.node = node;
    return node || shape->nodeless ? shape->run(&call) : -ESTALE;
}
