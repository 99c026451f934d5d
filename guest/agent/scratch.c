/* The file system behind the job's /tmp: memory, or for a job with --tmp an encrypted disk. */
#include "agent.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"
#include "guest/system/mapper.h"

#define DISK "/dev/vdb"
#define VOLUME "/dev/scratch"
#define MKFS "/sbin/mkfs.ext4"
constexpr int KEY_BYTES = 64; /* two keys for AES-256 */

/* Only the guest's kernel keeps the key. The disk has no header that could choose the cipher. */
static bool encrypt_disk()
{
    AUTO_CLOSE int fd = open(DISK, O_RDONLY | O_CLOEXEC);
    off_t bytes = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    unsigned char key[KEY_BYTES];
    if (bytes < 0 || getrandom(key, sizeof key, 0) != sizeof key)
        return false;
    char hex[2 * sizeof key + 1];
    put_hex(hex, key, sizeof key);
    /* Encrypting in the writer's own thread, a page at a time, is the fastest on a virtual disk. */
    AUTO_FREE char *parameters =
        format_text("aes-xts-plain64 %s 0 " DISK " 0 4 sector_size:4096 iv_large_sectors "
                    "no_read_workqueue no_write_workqueue",
                    hex);
    explicit_bzero(key, sizeof key);
    explicit_bzero(hex, sizeof hex);
    dev_t device;
    return map_device("crypt", bytes, 0, parameters, &device) &&
           mknod(VOLUME, S_IFBLK | 0600, device) == 0;
}

void open_scratch()
{
    load_modules("disk");
    load_modules("scratch");
    if (!encrypt_disk())
        fail("can't encrypt the scratch disk: %m");
}

/* Nothing outlives the key, so there is no journal and no copy of the superblock. */
static void format_scratch()
{
    char *argv[] = {MKFS,
                    "-qF",
                    "-m0",
                    "-b4096",
                    "-O^has_journal,^resize_inode,sparse_super2",
                    "-Elazy_itable_init=1,nodiscard,num_backup_sb=0",
                    VOLUME,
                    nullptr};
    pid_t child;
    int status = -1;
    errno = posix_spawn(&child, MKFS, nullptr, nullptr, argv, (char *[]){nullptr});
    if (errno)
        fail("--tmp needs " MKFS " on the node: %m; install e2fsprogs");
    if (waitpid(child, &status, 0) < 0 || status != 0)
        fail(MKFS " could not format the scratch disk");
}

void mount_private_storage(const struct frame *setup)
{
    if (!field_get(setup, "scratch", nullptr)) {
        mount_new("tmpfs", PRIVATE_DIR, MS_NODEV, "mode=755,size=100%");
        return;
    }
    format_scratch();
    if (mkdir(PRIVATE_DIR, 0755) ||
        mount(VOLUME, PRIVATE_DIR, "ext4", MS_NOSUID | MS_NODEV, "noinit_itable,nobarrier"))
        fail("can't mount the scratch disk: %m");
}
