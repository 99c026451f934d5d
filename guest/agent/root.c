/* Makes the host's file tree the guest's root, with the guest's own parts laid over it. */
#include "agent.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "guest/channel/environment.h"
#include "guest/channel/scope.h"

#define NEW_ROOT "/host"
#define STAND_IN OWN_DIR "/command"
#define READ_AHEAD_KIB "1024"

static pid_t mount_host(int files_port)
{
    AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    /* Without default_permissions the host decides on every access, by its own rules. */
    AUTO_FREE char *options =
        format_text("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    mount_new("fuse", NEW_ROOT, MS_NODEV, options);
    pid_t forwarder = fork();
    if (forwarder == 0)
        forward_files(device, files_port);
    struct stat root;
    if (forwarder < 0 || stat(NEW_ROOT, &root))
        fail("can't reach the host's files: %m");
    AUTO_FREE char *setting =
        format_text("/sys/class/bdi/%u:%u/read_ahead_kb", major(root.st_dev), minor(root.st_dev));
    write_text(setting, READ_AHEAD_KIB);
    return forwarder;
}

static void furnish_dev()
{
    mount_new("devpts", "/dev/pts", MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
    mount_new("tmpfs", "/dev/shm", MS_NODEV, "mode=1777,size=100%");
    mount_new("mqueue", "/dev/mqueue", MS_NODEV | MS_NOEXEC, nullptr);
    mount_new("tmpfs", OWN_DIR, MS_NODEV, "mode=755");
    AUTO_CLOSE int program = open("/init", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int copy = open(STAND_IN, O_WRONLY | O_CREAT | O_CLOEXEC, 0755);
    struct stat file;
    if (fstat(program, &file) || sendfile(copy, program, nullptr, file.st_size) != file.st_size ||
        chmod("/dev/fuse", 0666) || symlink("/proc/self/fd", "/dev/fd") ||
        symlink("/proc/self/fd/0", "/dev/stdin") || symlink("/proc/self/fd/1", "/dev/stdout") ||
        symlink("/proc/self/fd/2", "/dev/stderr"))
        fail("can't set up /dev: %m");
}

static void switch_root()
{
    static const char *const kept[] = {"/dev", "/proc", "/sys"};
    if (chdir(NEW_ROOT))
        fail("can't enter the host's files: %m");
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (mount(kept[i], kept[i] + 1, nullptr, MS_MOVE, nullptr))
            fail("can't move %s: %m", kept[i]);
    if (mount(".", "/", nullptr, MS_MOVE, nullptr) || chroot(".") || chdir("/"))
        fail("can't switch to the host's files: %m");
}

void replace_files(const struct frame *fields)
{
    static int number;
    for (const char *file = nullptr; (file = field_get(fields, "file", file));) {
        size_t path_length = strcspn(file, "\n");
        AUTO_FREE char *target = strndup(file, path_length);
        AUTO_FREE char *source = format_text(OWN_DIR "/file%d", number++);
        AUTO_CLOSE int fd = open(source, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
        if (dprintf(fd, "%s", file + path_length + 1) < 0 ||
            (!mount_bind(source, target) && errno != ENOENT))
            fail("can't replace %s: %m", target);
    }
}

/* At their usual paths, so that PATH stays as it is and full paths work too. */
static void replace_slurm_commands(const struct frame *setup)
{
    static const char *const commands[] = {REPLACED_COMMANDS};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        AUTO_FREE char *path = format_text("%s/%s", setup_text(setup, "slurm_bin"), commands[i]);
        if (!mount_bind(STAND_IN, path) && errno != ENOENT)
            fail("can't replace %s: %m", path);
    }
}

pid_t enter_host_root(const struct frame *setup, int files_port)
{
    furnish_dev();
    pid_t forwarder = mount_host(files_port);
    switch_root();
    replace_files(setup);
    replace_slurm_commands(setup);
    mount_private_storage(setup);
    make_private_tmp();
    return forwarder;
}
