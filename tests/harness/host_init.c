/* The emulated host's first program: makes the real machine's tree its root, and starts systemd. */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void need(long result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
}

int main()
{
    glob_t modules = {};

    glob("/modules/*.ko", 0, nullptr, &modules);
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        const char *file = modules.gl_pathv[i];
        need(syscall(SYS_finit_module, open(file, O_RDONLY | O_CLOEXEC), "", 0), file);
    }
    globfree(&modules);

    need(mount("root", "/host", "9p", MS_RDONLY, "trans=virtio,msize=512000,cache=loose"), "9p");
    need(mount("changes", "/sys", "tmpfs", 0, nullptr), "tmpfs");
    need(mkdir("/sys/upper", 0755) | mkdir("/sys/work", 0755) | mkdir("/new", 0755), "mkdir");
    need(
        mount("root", "/new", "overlay", 0, "lowerdir=/host,upperdir=/sys/upper,workdir=/sys/work"),
        "overlay");
    need(chdir("/new"), "chdir");
    need(mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    need(chroot("."), "chroot");
    execl("/lib/systemd/systemd", "systemd", "--unit=checks.service", "--show-status=no", nullptr);
    err(1, "systemd");
}
