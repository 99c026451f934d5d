/*
 * The files and open handles that the guest knows by number.
 *
 * A node holds no descriptor of a file that isn't open: a walk would run out of them, and on NFS
 * a deleted file would linger as .nfsXXXX. It is found again by its name in its parent.
 */
#include "files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"

constexpr int KEPT_FOLDERS = 512;

GMutex files_mutex;

struct pin {
    const struct node *parent;
    char *name;
    int fd;
};

static struct {
    GHashTable *by_id, *by_identity, *handles;
    uint64_t last_node, last_handle;
    struct node *kept[KEPT_FOLDERS];
    size_t next_kept;
    GSList *pins; /* of struct pin */
} table;

struct fd_path fd_path(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static guint hash_identity(const void *key)
{
    const struct identity *identity = key;
    return (guint)(identity->inode ^ identity->inode >> 32 ^ identity->generation);
}

static gboolean same_identity(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(struct identity)) == 0;
}

/* Inode numbers are reused at once, and a folder may be mounted twice. File handles tell apart. */
static struct identity identify(int fd, const struct stat *file)
{
    union {
        struct file_handle head;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } handle = {.head.handle_bytes = MAX_HANDLE_SZ};
    int mount = 0;
    uint64_t generation = 0;
    if (name_to_handle_at(fd, "", &handle.head, &mount, AT_EMPTY_PATH) == 0)
        for (size_t i = 0; i < sizeof handle.head + handle.head.handle_bytes; i++)
            generation = generation * 131 + (unsigned char)handle.room[i];
    /* The guest keeps a link's target for as long as its node. */
    if (S_ISLNK(file->st_mode))
        generation += file->st_ctim.tv_sec * 1000000000ULL + file->st_ctim.tv_nsec;
    return (struct identity){file->st_dev, file->st_ino, generation * 131 + mount,
                             file->st_mode & S_IFMT};
}

static struct node *add_node(struct identity identity)
{
    struct node *node = g_new(struct node, 1);
    *node = (struct node){.id = ++table.last_node, .identity = identity, .folder_fd = -1};
    g_hash_table_insert(table.by_id, &node->id, node);
    g_hash_table_insert(table.by_identity, &node->identity, node);
    return node;
}

bool nodes_start(const char *root)
{
    table.by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    table.by_identity = g_hash_table_new(hash_identity, same_identity);
    table.handles = g_hash_table_new(g_int64_hash, g_int64_equal);
    AUTO_CLOSE int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat file;
    if (fd < 0 || fstat(fd, &file))
        return false;
    struct node *node = add_node(identify(fd, &file));
    node->references = 1;
    node->folder_fd = steal_fd(&fd);
    return true;
}

/* Frees the node, and then its parents, for as long as nothing needs them. */
static void collect(struct node *node)
{
    while (node && node->references == 0 && node->lookups == 0) {
        struct node *parent = node->parent;
        g_hash_table_remove(table.by_id, &node->id);
        g_hash_table_remove(table.by_identity, &node->identity);
        for (size_t i = 0; node->folder_fd >= 0 && i < KEPT_FOLDERS; i++)
            if (table.kept[i] == node)
                table.kept[i] = nullptr;
        scope_close(&node->folder_fd);
        g_free(node->name);
        g_free(node->pipe);
        g_free(node);
        if (parent)
            parent->references--;
        node = parent;
    }
}

struct node *node_get(uint64_t id)
{
    g_mutex_lock(&files_mutex);
    struct node *node = g_hash_table_lookup(table.by_id, &id);
    if (node)
        node->references++;
    g_mutex_unlock(&files_mutex);
    return node;
}

void node_put(struct node *node)
{
    int saved = errno;
    g_mutex_lock(&files_mutex);
    node->references--;
    collect(node);
    g_mutex_unlock(&files_mutex);
    errno = saved;
}

void node_forget(uint64_t id, uint64_t lookups)
{
    g_mutex_lock(&files_mutex);
    struct node *node = g_hash_table_lookup(table.by_id, &id);
    if (node)
        node->lookups -= MIN(lookups, node->lookups);
    collect(node);
    g_mutex_unlock(&files_mutex);
}

static void keep_folder(struct node *node, int fd)
{
    if (node->identity.type != S_IFDIR || node->folder_fd >= 0)
        return;
    struct node **slot = &table.kept[table.next_kept++ % KEPT_FOLDERS];
    if (*slot)
        scope_close(&(int){steal_fd(&(*slot)->folder_fd)});
    node->folder_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    *slot = node->folder_fd >= 0 ? node : nullptr;
}

int child_open(int folder, const char *name, bool mount)
{
    int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(folder, name, mount ? flags | O_DIRECTORY : flags);
    return fd < 0 && mount && errno == ENOTDIR ? openat(folder, name, flags) : fd;
}

static int held_fd(const struct node *node)
{
    return node->handles ? ((struct handle *)node->handles->data)->fd : node->folder_fd;
}

int node_open(struct node *node)
{
    /* The names from the nearest node that has a descriptor down to this one. */
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_mutex_lock(&files_mutex);
    const struct node *start = node;
    for (; held_fd(start) < 0; start = start->parent)
        g_ptr_array_add(names, g_strdup(start->name));
    AUTO_CLOSE int fd = fcntl(held_fd(start), F_DUPFD_CLOEXEC, 0);
    g_mutex_unlock(&files_mutex);
    if (names->len == 0)
        return steal_fd(&fd);

    for (size_t i = names->len; fd >= 0 && i-- > 0;) {
        AUTO_CLOSE int folder = fd;
        fd = child_open(folder, names->pdata[i], i > 0 || node->identity.type == S_IFDIR);
    }
    struct stat file;
    if ((fd < 0 || fstat(fd, &file)) && errno != ENOENT && errno != ENOTDIR)
        return -1;
    /* ESTALE makes the guest look the whole path up again. */
    if (fd < 0 || file.st_ino != node->identity.inode ||
        (file.st_mode & S_IFMT) != node->identity.type) {
        errno = ESTALE;
        return -1;
    }
    g_mutex_lock(&files_mutex);
    keep_folder(node, fd);
    g_mutex_unlock(&files_mutex);
    return steal_fd(&fd);
}

static void place(struct node *node, struct node *parent, const char *name)
{
    /* Folders that others move can seem for a while to contain each other. */
    const struct node *above = parent;
    while (above != node && above->parent)
        above = above->parent;
    if (above == node)
        return;
    struct node *former = node->parent;
    parent->references++;
    node->parent = parent;
    g_free(node->name);
    node->name = g_strdup(name);
    if (former)
        former->references--;
    collect(former);
}

struct node *node_learn(struct node *parent, const char *name, int fd, const struct stat *file)
{
    struct identity identity = identify(fd, file);
    g_mutex_lock(&files_mutex);
    struct node *node = g_hash_table_lookup(table.by_identity, &identity);
    if (!node)
        node = add_node(identity);
    node->lookups++;
    node->references++;
    place(node, parent, name);
    g_mutex_unlock(&files_mutex);
    return node;
}

void node_renamed(struct node *parent, int folder, const char *name)
{
    AUTO_CLOSE int fd = child_open(folder, name, false);
    struct stat file;
    if (fd < 0 || fstat(fd, &file))
        return;
    struct identity identity = identify(fd, &file);
    g_mutex_lock(&files_mutex);
    struct node *node = g_hash_table_lookup(table.by_identity, &identity);
    if (node)
        place(node, parent, name);
    g_mutex_unlock(&files_mutex);
}

int entry_open(const struct node *parent, int folder, const char *name, bool mount)
{
    for (const GSList *at = parent->pinned ? table.pins : nullptr; at; at = at->next) {
        const struct pin *pin = at->data;
        if (pin->parent == parent && strcmp(pin->name, name) == 0)
            return fcntl(pin->fd, F_DUPFD_CLOEXEC, 0);
    }
    return child_open(folder, name, mount);
}

void node_pin(const char *path)
{
    AUTO_FREE char *real = realpath(path, nullptr);
    g_auto(GStrv) names = g_strsplit(real ? real + 1 : "", "/", -1);
    struct node *parent = node_get(FUSE_ROOT_ID);
    parent->pinned = true;
    for (char **name = names; *name; name++) {
        AUTO_CLOSE int folder = node_open(parent);
        AUTO_CLOSE int fd = entry_open(parent, folder, *name, true);
        struct stat file;
        if (fd < 0 || fstat(fd, &file))
            return;
        struct node *node = node_learn(parent, *name, fd, &file);
        if (!node->pinned) {
            struct pin pin = {parent, g_strdup(*name), steal_fd(&fd)};
            table.pins = g_slist_prepend(table.pins, g_memdup2(&pin, sizeof pin));
            handle_add(node, fcntl(pin.fd, F_DUPFD_CLOEXEC, 0));
            node->pinned = true;
        }
        parent = node;
    }
}

uint64_t handle_add(struct node *node, int fd)
{
    struct handle *handle = g_new(struct handle, 1);
    g_mutex_lock(&files_mutex);
    uint64_t id = ++table.last_handle;
    *handle = (struct handle){.id = id, .references = 1, .node = node, .fd = fd};
    g_mutex_init(&handle->writing);
    node->references++;
    node->handles = g_slist_prepend(node->handles, handle);
    g_hash_table_insert(table.handles, &handle->id, handle);
    g_mutex_unlock(&files_mutex);
    return id;
}

struct handle *handle_get(uint64_t id)
{
    g_mutex_lock(&files_mutex);
    struct handle *handle = g_hash_table_lookup(table.handles, &id);
    if (handle)
        handle->references++;
    g_mutex_unlock(&files_mutex);
    return handle;
}

void handle_put(struct handle *handle)
{
    g_mutex_lock(&files_mutex);
    bool last = --handle->references == 0;
    if (last)
        handle->node->handles = g_slist_remove(handle->node->handles, handle);
    g_mutex_unlock(&files_mutex);
    if (!last)
        return;
    scope_close(&handle->fd);
    g_mutex_clear(&handle->writing);
    node_put(handle->node);
    g_free(handle);
}

void handle_remove(uint64_t id)
{
    g_mutex_lock(&files_mutex);
    struct handle *handle = g_hash_table_lookup(table.handles, &id);
    g_hash_table_remove(table.handles, &id);
    g_mutex_unlock(&files_mutex);
    if (handle)
        handle_put(handle);
}
