#include "spool.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

static bool has_room(const char *folder, uint64_t limit, GError **error)
{
    g_autoptr(GDir) dir = g_dir_open(folder, 0, error);
    if (!dir)
        return false;
    uint64_t count = 0;
    for (const char *name; count < limit && (name = g_dir_read_name(dir));)
        count += g_str_has_suffix(name, ".json");
    if (count == limit)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOSPC,
                    "%s is full; is `stee forward` running?", folder);
    return count < limit;
}

/* The count is the file's length, which can grow on a full disk too. */
static bool count_drop(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, "dropped", nullptr);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct stat now;
    return fd >= 0 && !flock(fd, LOCK_EX) && !fstat(fd, &now) && !ftruncate(fd, now.st_size + 1);
}

bool spool_add(const char *folder, uint64_t limit, const char *id, const char *text, GError **error)
{
    g_autofree char *path = g_strdup_printf("%s/%s.json", folder, id);
    g_autofree char *parent = g_path_get_dirname(folder);
    g_mkdir_with_parents(parent, 0755);
    mkdir(folder, 0700);
    /* These flags rename a new file into place, and don't make the job's end wait for the disk. */
    GFileSetContentsFlags flags =
        G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING;
    if (has_room(folder, limit, error) &&
        g_file_set_contents_full(path, text, -1, flags, 0600, error))
        return true;
    g_prefix_error(error, count_drop(folder) ? "dropped: " : "dropped, uncounted: ");
    return false;
}
