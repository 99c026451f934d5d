#include "crypt.h"

#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <linux/fs.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"

#define KEY_BYTES 64 /* two keys for AES-256 */
#define SECTOR 512

struct command {
    struct dm_ioctl head;
    struct dm_target_spec target;
    char parameters[512];
};

static bool send_command(int control, unsigned long request, struct command *command)
{
    command->head = (struct dm_ioctl){.version = {DM_VERSION_MAJOR},
                                      .data_size = sizeof *command,
                                      .data_start = offsetof(struct command, target),
                                      .target_count = request == DM_TABLE_LOAD,
                                      .flags = DM_SECURE_DATA_FLAG,
                                      .name = "scratch"};
    return ioctl(control, request, command) == 0;
}

bool crypt_map(const char *disk, const char *path)
{
    AUTO_CLOSE int control = open("/dev/mapper/control", O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int fd = control < 0 ? -1 : open(disk, O_RDONLY | O_CLOEXEC);
    uint64_t bytes;
    struct command command = {0};
    unsigned char key[KEY_BYTES];
    if (fd < 0 || ioctl(fd, BLKGETSIZE64, &bytes) ||
        !send_command(control, DM_DEV_CREATE, &command) ||
        getrandom(key, sizeof key, 0) != sizeof key)
        return false;
    dev_t device = command.head.dev;

    char hex[2 * KEY_BYTES + 1];
    put_hex(hex, key, sizeof key);
    command.target = (struct dm_target_spec){.length = bytes / SECTOR, .target_type = "crypt"};
    /* Encrypting in the writer's own thread, a page at a time, is the fastest on a virtual disk. */
    snprintf(command.parameters, sizeof command.parameters,
             "aes-xts-plain64 %s 0 %s 0 4 sector_size:4096 iv_large_sectors no_read_workqueue "
             "no_write_workqueue",
             hex, disk);
    bool loaded = send_command(control, DM_TABLE_LOAD, &command);
    explicit_bzero(key, sizeof key);
    explicit_bzero(hex, sizeof hex);
    explicit_bzero(&command, sizeof command);
    return loaded && send_command(control, DM_DEV_SUSPEND, &command) &&
           mknod(path, S_IFBLK | 0600, device) == 0;
}
