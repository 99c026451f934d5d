/*
 * The file server: answers a guest's FUSE requests with the rights of the job's user.
 *
 * It speaks the kernel's protocol itself, because libfuse takes its peer for the host's kernel and
 * checks no lengths. Every write goes straight through, and every lock is a lock on the host.
 */
#pragma once

#include <errno.h>
#include <glib.h>
#include <linux/fuse.h>
#include <sys/stat.h>

#include "guest/channel/protocol.h"

/* A request whose argument and strings lie within its message. */
struct call {
    const struct fuse_in_header *header;
    struct node *node;
    const void *argument;
    const char *names[2];
    const char *payload; /* what follows the argument and the names */
    size_t payload_size;
    char *reply; /* has room for MAX_FILE_TRANSFER bytes */
};

/* An operation returns the size of its reply, a negated errno, or NO_REPLY. */
typedef ssize_t operation(const struct call *call);
constexpr int NO_REPLY = -100'000;

/* server.c: returns true when the port closes, and false for a message of impossible size. */
bool files_serve(int port, int window);
/* With `stale`, the guest first drops what it has cached of that node. */
void files_reply(uint64_t unique, ssize_t result, const void *data, uint64_t stale);

/* dispatch.c */
/* True if the request must be done before the next is begun. */
bool files_is_ordered(const struct fuse_in_header *header);
/* `header` starts a whole message, aligned to 8 bytes. */
ssize_t files_dispatch(const struct fuse_in_header *header, char *reply);

/* nodes.c: the files that the guest knows by number. */
struct identity {
    uint64_t device, inode, generation, type;
};

/* Changes whenever the file does, as far as the host's clock can tell. */
struct stamp {
    int64_t seconds, nanoseconds, size;
};

struct node {
    uint64_t id, lookups, references;
    struct identity identity;
    struct node *parent;
    char *name;
    int folder_fd;   /* kept for recently used folders, or -1 */
    GSList *handles; /* of struct handle */
    struct stamp reported, opened;
    struct stat *pipe;        /* if it is one, its attributes as last reported */
    bool pinned;              /* see node_pin */
    _Atomic bool settled;     /* the guest was allowed to remember it for long */
    _Atomic bool page_cached; /* the guest may hold pages of it */
};

struct handle {
    uint64_t id, references;
    struct node *node;
    int fd;
    GMutex writing; /* since a write may change O_APPEND */
};

/* Guards every field of nodes and handles that changes. */
extern GMutex files_mutex;

bool nodes_start(const char *root);
struct node *node_get(uint64_t id);
void node_put(struct node *node);
void node_forget(uint64_t id, uint64_t lookups);
/* A new descriptor for the node, good for paths only; or -1 with errno set. */
int node_open(struct node *node);
/* The same for a child. With `mount`, it sets off the automounter. */
int child_open(int folder, const char *name, bool mount);
/*
 * Keeps the path, and the folders above it, what they are now. The guest lays a mount over it, and
 * would drop that if the name ever led elsewhere. Call it before serving.
 */
void node_pin(const char *path);
/* As child_open, but a pinned name gives its pinned file. */
int entry_open(const struct node *parent, int folder, const char *name, bool mount);
/* Counts one more lookup of the file behind `fd`. */
struct node *node_learn(struct node *parent, const char *name, int fd, const struct stat *file);
/* Notes that whatever is now called `name` got that name. */
void node_renamed(struct node *parent, int folder, const char *name);

/* Takes over `fd`, and returns the handle's number. */
uint64_t handle_add(struct node *node, int fd);
struct handle *handle_get(uint64_t id);
void handle_put(struct handle *handle);
void handle_remove(uint64_t id);

typedef struct node NodeRef;
typedef struct handle HandleRef;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NodeRef, node_put)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HandleRef, handle_put)

/* The calls that take no descriptor of that kind reach its file by this path. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);

static inline ssize_t result_of(long returned)
{
    return returned < 0 ? -errno : 0;
}

/* caching.c: what the guest may remember, and for how long. */
bool is_settled(const struct stat *file);
uint64_t guest_inode(uint64_t device, uint64_t inode);
void describe_attributes(struct node *node, const struct stat *file, struct fuse_attr_out *out);
ssize_t describe_entry(struct node *parent, const char *name, int fd, struct fuse_entry_out *out);
ssize_t describe_absence(struct fuse_entry_out *out);
ssize_t describe_opening(struct node *node, int fd, bool writable, struct fuse_open_out *out);

/* names.c */
operation do_lookup, do_forget, do_batch_forget, do_readlink, do_symlink, do_mknod, do_mkdir,
    do_unlink, do_rename, do_link, do_opendir, do_readdir;
/* Gives this thread the umask of the guest's process, so that default ACLs act as they do here. */
void adopt_umask(uint32_t mask);

/* attributes.c */
operation do_getattr, do_setattr, do_access, do_statfs, do_setxattr, do_getxattr, do_removexattr;

/* content.c */
operation do_open, do_create, do_read, do_write, do_flush, do_fsync, do_release, do_fallocate,
    do_lseek, do_copy_file_range;
/* Takes over `fd` if it succeeds. */
ssize_t reply_with_handle(struct node *node, int *fd, bool writable, struct fuse_open_out *out);

/* locks.c */
operation do_getlk, do_setlk, do_interrupt;
void locks_release_owner(const struct node *node, uint64_t owner);
void locks_release_handle(const struct handle *handle);
