/*
 * The guest's /tmp. What the job creates directly in it stays private. What the host
 * had there when the job began is mounted into it, and stays the host's.
 */
#include "agent.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

static void cover(const char *path, const char *private)
{
    if (mkdir(private, 01777) || !mount_bind(private, path))
        fail("can't give the job its own %s: %m", path);
}

void make_private_tmp(void)
{
    if (mkdir(HOST_TMP, 0755) || !mount_bind("/tmp", HOST_TMP))
        fail("can't reach the host's /tmp: %m");
    cover("/tmp", PRIVATE_TMP);
}

/* A link costs no trip to the host, so a node's crowded /tmp does not slow the start. */
static void show_as_link(const char *name)
{
    AUTO_FREE char *source = format_text(HOST_TMP "/%s", name);
    AUTO_FREE char *target = format_text("/tmp/%s", name);
    if (symlink(source, target))
        return;
}

static void show_as_mount(const char *name)
{
    AUTO_FREE char *source = format_text(HOST_TMP "/%s", name);
    AUTO_FREE char *target = format_text("/tmp/%s", name);
    struct stat host;
    if (stat(source, &host) == 0 &&
        (S_ISDIR(host.st_mode) ? mkdir(target, 0) : mknod(target, S_IFREG, 0)) == 0)
        mount_bind(source, target);
}

/* Many sites' prologs make an empty folder under /tmp for each job, and point TMPDIR at it. */
static void cover_tmpdir(const struct exec_request *request)
{
    char *const *variable = request->env;
    while (*variable && strncmp(*variable, "TMPDIR=/tmp/", strlen("TMPDIR=/tmp/")) != 0)
        variable++;
    const char *path = *variable ? *variable + strlen("TMPDIR=") : request->folder;
    DIR *folder = strcmp(path, request->folder) != 0 ? opendir(path) : NULL;
    if (!folder)
        return;
    int entries = 0;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    if (entries <= 2)
        cover(path, PRIVATE_DIR "/tmpdir");
}

bool show_host_tmp(const struct frame *setup, const struct exec_request *request)
{
    const char *folder = request->folder;
    if (strcmp(folder, "/tmp") == 0)
        return !mount_bind(HOST_TMP, "/tmp");
    if (strncmp(folder, "/tmp/", strlen("/tmp/")) == 0) {
        const char *top = folder + strlen("/tmp/");
        AUTO_FREE char *name = strndup(top, strcspn(top, "/"));
        show_as_mount(name);
    }
    for (const char *name = NULL; (name = field_get(setup, "tmp_own", name));)
        show_as_mount(name);
    for (const char *name = NULL; (name = field_get(setup, "tmp_other", name));)
        show_as_link(name);
    cover_tmpdir(request);
    return true;
}
