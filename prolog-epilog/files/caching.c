/*
 * What the guest may remember, and for how long.
 *
 * A file is settled if the user can't change it and nobody has for a minute: software and
 * reference data. The guest may go by what it knows of those for a few seconds. For every other
 * file, each use of its path asks the host. Opening any file always does.
 */
#include "files.h"

#include <unistd.h>

constexpr int SETTLED_AFTER_S = 60;
constexpr int SETTLED_MS = 3000;
constexpr int FOLDER_NAME_MS = 1000;
constexpr int OPEN_FILE_MS = 100; /* for fstat() and read() of a file that is already open */
constexpr int CLOCK_GRAIN_S = 2;  /* two changes this close together may leave the same stamp */
constexpr size_t BLOCK_SIZE_HINT = 64 * 1024;
constexpr int DEVICE_SHIFT = 48;
constexpr unsigned OPEN_NOFLUSH = 1U << 5;

static bool unchanged_for(const struct stat *file, time_t seconds)
{
    return time(nullptr) - file->st_ctim.tv_sec > seconds;
}

bool is_settled(const struct stat *file)
{
    bool writable = file->st_uid == getuid() ||
                    (!S_ISLNK(file->st_mode) && (file->st_mode & (S_IWGRP | S_IWOTH)));
    return !writable && unchanged_for(file, SETTLED_AFTER_S);
}

static struct stamp stamp_of(const struct stat *file)
{
    return (struct stamp){file->st_ctim.tv_sec, file->st_ctim.tv_nsec, file->st_size};
}

static bool same_stamp(struct stamp one, struct stamp other)
{
    return one.seconds == other.seconds && one.nanoseconds == other.nanoseconds &&
           one.size == other.size;
}

/* The guest sees one device, so the host's devices share its inode numbers out between them. */
uint64_t guest_inode(uint64_t device, uint64_t inode)
{
    static GArray *devices;
    g_mutex_lock(&files_mutex);
    if (!devices)
        devices = g_array_new(FALSE, FALSE, sizeof device);
    uint64_t index = 0;
    while (index < devices->len && g_array_index(devices, uint64_t, index) != device)
        index++;
    if (index == devices->len)
        g_array_append_val(devices, device);
    g_mutex_unlock(&files_mutex);
    return inode ^ (index << DEVICE_SHIFT);
}

void describe_attributes(struct node *node, const struct stat *file, struct fuse_attr_out *out)
{
    bool settled = is_settled(file);
    g_mutex_lock(&files_mutex);
    node->reported = stamp_of(file);
    node->settled = settled;
    if (S_ISFIFO(file->st_mode)) {
        g_free(node->pipe);
        node->pipe = g_memdup2(file, sizeof *file);
    }
    g_mutex_unlock(&files_mutex);
    unsigned lifetime = settled ? SETTLED_MS : S_ISDIR(file->st_mode) ? 0 : OPEN_FILE_MS;
    *out = (struct fuse_attr_out){
        .attr_valid = lifetime / 1000,
        .attr_valid_nsec = lifetime % 1000 * 1000000,
        .attr = {.ino = guest_inode(file->st_dev, file->st_ino),
                 .size = file->st_size,
                 .blocks = file->st_blocks,
                 .atime = file->st_atim.tv_sec,
                 .mtime = file->st_mtim.tv_sec,
                 .ctime = file->st_ctim.tv_sec,
                 .atimensec = file->st_atim.tv_nsec,
                 .mtimensec = file->st_mtim.tv_nsec,
                 .ctimensec = file->st_ctim.tv_nsec,
                 .mode = file->st_mode,
                 .nlink = file->st_nlink,
                 .uid = file->st_uid,
                 .gid = file->st_gid,
                 .rdev = (uint32_t)file->st_rdev,
                 /* Programs size their buffers by it, and each write is a trip to the host. */
                 .blksize = S_ISREG(file->st_mode) ? BLOCK_SIZE_HINT : (size_t)file->st_blksize}};
}

ssize_t describe_entry(struct node *parent, const char *name, int fd, struct fuse_entry_out *out)
{
    struct stat file;
    if (fd < 0 || fstat(fd, &file))
        return -errno;
    g_autoptr(NodeRef) node = node_learn(parent, name, fd, &file);
    struct fuse_attr_out attributes;
    describe_attributes(node, &file, &attributes);
    unsigned lifetime = S_ISDIR(file.st_mode) ? FOLDER_NAME_MS : 0;
    if (is_settled(&file) && parent->settled)
        lifetime = SETTLED_MS;
    if (node->pinned)
        lifetime = UINT_MAX;
    *out = (struct fuse_entry_out){.nodeid = node->id,
                                   .entry_valid = lifetime / 1000,
                                   .attr_valid = attributes.attr_valid,
                                   .attr_valid_nsec = attributes.attr_valid_nsec,
                                   .attr = attributes.attr};
    return sizeof *out;
}

ssize_t describe_absence(struct fuse_entry_out *out)
{
    *out = (struct fuse_entry_out){.entry_valid = SETTLED_MS / 1000};
    return sizeof *out;
}

ssize_t describe_opening(struct node *node, int fd, bool writable, struct fuse_open_out *out)
{
    struct stat file;
    if (fstat(fd, &file))
        return -errno;
    struct stamp now = stamp_of(&file);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&files_mutex);
    /* The guest would go on with the old size. ESTALE makes it look again, and open again. */
    if (node->settled && !same_stamp(node->reported, now)) {
        node->settled = false;
        return -ESTALE;
    }
    *out = (struct fuse_open_out){};
    if (writable)
        out->open_flags = FOPEN_DIRECT_IO;
    else if (same_stamp(node->opened, now))
        out->open_flags = FOPEN_KEEP_CACHE | (S_ISDIR(file.st_mode) ? FOPEN_CACHE_DIR : 0);
    if (!writable && node->settled)
        out->open_flags |= OPEN_NOFLUSH;
    node->opened = unchanged_for(&file, CLOCK_GRAIN_S) ? now : (struct stamp){};
    node->page_cached |= !writable;
    return sizeof *out;
}
