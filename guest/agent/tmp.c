/*
 * The guest's /tmp. What the job creates directly in it stays private. What the host
 * had there when the job began can be read there. Only the job's own folder can be written.
 */
#include "agent.h"

#include <dirent.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

#define HOST_TMP OWN_DIR "/host-tmp"
#define HOST_INPUTS OWN_DIR "/host-inputs" /* the same, read-only */

static void cover(const char *path, const char *private)
{
    if (mkdir(private, 01777) || !mount_bind(private, path))
        fail("can't give the job its own %s: %m", path);
}

void make_private_tmp()
{
    if (mkdir(HOST_TMP, 0755) || !mount_bind("/tmp", HOST_TMP))
        fail("can't reach the host's /tmp: %m");
    if (mkdir(HOST_INPUTS, 0755) || !mount_bind("/tmp", HOST_INPUTS) ||
        mount(nullptr, HOST_INPUTS, nullptr,
              MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr))
        fail("can't protect the host's /tmp: %m");
    cover("/tmp", PRIVATE_TMP);
}

/* A link costs no trip to the host, so a node's crowded /tmp does not slow the start. */
static void show_as_link(const char *name)
{
    AUTO_FREE char *source = format_text(HOST_INPUTS "/%s", name);
    AUTO_FREE char *target = format_text("/tmp/%s", name);
    if (symlink(source, target))
        return;
}

static void show_as_mount(const char *view, const char *name)
{
    AUTO_FREE char *source = format_text("%s/%s", view, name);
    AUTO_FREE char *target = format_text("/tmp/%s", name);
    struct stat host;
    if (stat(source, &host) == 0 &&
        (S_ISDIR(host.st_mode) ? mkdir(target, 0) : mknod(target, S_IFREG, 0)) == 0)
        mount_bind(source, target);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat first, second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The task's TMPDIR if it lies under /tmp, or nullptr. */
static const char *tmpdir_of(const struct exec_request *request)
{
    for (char *const *variable = request->env; *variable; variable++)
        if (strncmp(*variable, "TMPDIR=/tmp/", strlen("TMPDIR=/tmp/")) == 0)
            return *variable + strlen("TMPDIR=");
    return nullptr;
}

/* Many sites' prologs make an empty folder under /tmp for each job, and point TMPDIR at it. */
static void cover_tmpdir(const char *path, const char *working_folder)
{
    DIR *folder = is_same_file(path, working_folder) ? nullptr : opendir(path);
    if (!folder)
        return;
    int entries = 0;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    if (entries <= 2)
        cover(path, PRIVATE_DIR "/tmpdir");
}

char *show_host_tmp(const struct frame *setup, const struct exec_request *request)
{
    const char *shared = setup_text(setup, "tmp_shared");
    const char *tmpdir = tmpdir_of(request);
    if (strcmp(shared, "/tmp") == 0)
        return mount_bind(HOST_TMP, "/tmp") ? format_text("%s", tmpdir ? tmpdir : "/tmp") : nullptr;
    if (*shared)
        show_as_mount(HOST_TMP, shared + strlen("/tmp/"));
    for (const char *name = nullptr; (name = field_get(setup, "tmp_own", name));)
        show_as_mount(HOST_INPUTS, name);
    for (const char *name = nullptr; (name = field_get(setup, "tmp_other", name));)
        show_as_link(name);
    if (tmpdir)
        cover_tmpdir(tmpdir, request->folder);
    return nullptr;
}
