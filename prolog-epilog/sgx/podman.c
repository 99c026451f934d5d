/* What Podman needs done in its own process before it starts. */
#include "keeper.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "guest/channel/scope.h"

[[noreturn]] static void give_up(const char *what)
{
    dprintf(STDERR_FILENO, "can't %s: %m\n", what);
    _exit(1);
}

static void make_folder(const char *top, const char *path)
{
    g_autofree char *folder = g_build_filename(top, path, nullptr);
    g_mkdir_with_parents(folder, 0755);
}

/*
 * Podman makes mount points in a root folder, and its own overlay works only on a folder that the
 * user owns. In this one, each folder that will get a mount point is the user's already.
 */
static void overlay_image(const struct launch *launch)
{
    static const char *const own[] = {"work", PODMAN_ROOT, "upper/etc", "upper/run"};
    if (chdir(launch->state))
        give_up("enter the engine's folder");
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        make_folder(".", own[i]);
    for (size_t i = 0; i < launch->binds->len; i++) {
        g_autofree char *parent = g_path_get_dirname(launch->binds->pdata[i]);
        make_folder("upper", parent);
    }
    AUTO_CLOSE int image = open(launch->image.name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    g_autofree char *options =
        g_strdup_printf("lowerdir=/proc/self/fd/%d,upperdir=upper,workdir=work,userxattr", image);
    if (mount("overlay", PODMAN_ROOT, "overlay", 0, options))
        give_up("lay an overlay on the image");
}

void prepare_podman(void *data)
{
    const struct launch *launch = data;
    if (prctl(PR_SET_DUMPABLE, 1) || !make_namespaces(0, 0))
        give_up("make a user namespace");
    if (launch->image.form == IMAGE_FOLDER)
        overlay_image(launch);
}
