/* The file system behind the job's /tmp: memory, or for a job with --tmp an encrypted disk. */
#include "agent.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "crypt.h"

#define DISK "/dev/vdb"
#define VOLUME "/dev/scratch"
#define MKFS "/sbin/mkfs.ext4"

void open_scratch(void)
{
    load_modules("disk");
    load_modules("scratch");
    if (!crypt_map(DISK, VOLUME))
        fail("can't encrypt the scratch disk: %m");
}

/* Nothing outlives the key, so there is no journal and no copy of the superblock. */
static void format_scratch(void)
{
    char *argv[] = {MKFS,
                    "-qF",
                    "-m0",
                    "-b4096",
                    "-O^has_journal,^resize_inode,sparse_super2",
                    "-Elazy_itable_init=1,nodiscard,num_backup_sb=0",
                    VOLUME,
                    NULL};
    pid_t child;
    int status = -1;
    errno = posix_spawn(&child, MKFS, NULL, NULL, argv, (char *[]){NULL});
    if (errno)
        fail("--tmp needs " MKFS " on the node: %m; install e2fsprogs");
    if (waitpid(child, &status, 0) < 0 || status != 0)
        fail(MKFS " could not format the scratch disk");
}

void mount_private_storage(const struct frame *setup)
{
    if (!field_get(setup, "scratch", NULL)) {
        mount_new("tmpfs", PRIVATE_DIR, MS_NODEV, "mode=755,size=100%");
        return;
    }
    format_scratch();
    if (mkdir(PRIVATE_DIR, 0755) ||
        mount(VOLUME, PRIVATE_DIR, "ext4", MS_NOSUID | MS_NODEV, "noinit_itable,nobarrier"))
        fail("can't mount the scratch disk: %m");
}
