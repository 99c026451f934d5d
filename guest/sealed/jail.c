/* The job's view of the files: the software image, and a few folders of our own. */
#include "stage.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

#define WORK "scratch/out/work"

static void for_each_entry(const char *path, void (*visit)(const char *name))
{
    DIR *folder = opendir(path);
    if (!folder)
        give_up("can't list %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(entry->d_name);
    closedir(folder);
}

static void show(const char *source, const char *name)
{
    AUTO_FREE char *target = format_text("jail/%s", name);
    struct stat file;
    must(lstat(source, &file) == 0, "find a file for the job");
    if (S_ISLNK(file.st_mode)) {
        char link[PATH_MAX] = "";
        must(readlink(source, link, sizeof link - 1) > 0 && symlink(link, target) == 0,
             "copy a link of the image");
        return;
    }
    if (S_ISDIR(file.st_mode))
        make_folder(target, 0755);
    else
        put_file(target, "");
    must(mount(source, target, nullptr, MS_BIND | MS_REC, nullptr) == 0, "show a file to the job");
}

/* Our own folders hide those of the image. */
static void show_from_image(const char *name)
{
    AUTO_FREE char *source = format_text("image/%s", name), *target = format_text("jail/%s", name);
    if (access(target, F_OK))
        show(source, name);
}

static void link_input(const char *name)
{
    AUTO_FREE char *target = format_text("/input/%s", name), *link = format_text(WORK "/%s", name);
    must(symlink(target, link) == 0, "link an input");
}

static void unlink_input(const char *name)
{
    AUTO_FREE char *target = format_text("/input/%s", name), *link = format_text(WORK "/%s", name);
    char found[PATH_MAX] = "";
    if (readlink(link, found, sizeof found - 1) > 0 && strcmp(found, target) == 0)
        unlink(link);
}

void jail_build()
{
    static const char *const shown[][2] = {
        {"/proc", "proc"},
        {"/sys", "sys"},
        {"/dev/null", "dev/null"},
        {"/dev/zero", "dev/zero"},
        {"/dev/full", "dev/full"},
        {"/dev/random", "dev/random"},
        {"/dev/urandom", "dev/urandom"},
        {"scratch/shm", "dev/shm"},
        {"scratch/tmp", "tmp"},
        {"scratch/job", "job"},
        {"scratch/input", "input"},
        {WORK, "work"},
    };
    static const char *const links[][2] = {
        {"/proc/self/fd", "jail/dev/fd"},
        {"fd/0", "jail/dev/stdin"},
        {"fd/1", "jail/dev/stdout"},
        {"fd/2", "jail/dev/stderr"},
    };
    make_folder("jail", 0755);
    make_folder("jail/dev", 0755);
    make_folder("scratch/shm", 01777);
    make_folder("scratch/tmp", 01777);
    make_folder("scratch/out", 0755);
    make_folder(WORK, 0755);
    must(chown(WORK, JOB_USER, JOB_USER) == 0, "make the work folder");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        show(shown[i][0], shown[i][1]);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        must(symlink(links[i][0], links[i][1]) == 0, "make a link in /dev");
    for_each_entry("image", show_from_image);
    for_each_entry("scratch/input", link_input);
}

void jail_unlink_inputs()
{
    for_each_entry("scratch/input", unlink_input);
}
