#include "mapper.h"

#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "guest/channel/scope.h"

constexpr int SECTOR = 512;

struct command {
    struct dm_ioctl head;
    struct dm_target_spec target;
    char parameters[512];
};

static bool send_command(unsigned long request, struct command *command, uint32_t flags, int number)
{
    AUTO_CLOSE int control = open("/dev/mapper/control", O_RDWR | O_CLOEXEC);
    command->head = (struct dm_ioctl){.version = {DM_VERSION_MAJOR},
                                      .data_size = sizeof *command,
                                      .data_start = offsetof(struct command, target),
                                      .target_count = request == DM_TABLE_LOAD,
                                      .flags = flags | DM_SECURE_DATA_FLAG};
    snprintf(command->head.name, sizeof command->head.name, "tee%d", number);
    return control >= 0 && ioctl(control, request, command) == 0;
}

bool map_device(const char *type, uint64_t bytes, uint32_t flags, char *parameters, dev_t *device)
{
    static int count;
    struct command command = {};
    bool created = send_command(DM_DEV_CREATE, &command, 0, ++count);
    *device = command.head.dev;
    command.target = (struct dm_target_spec){.length = bytes / SECTOR};
    snprintf(command.target.target_type, sizeof command.target.target_type, "%s", type);
    snprintf(command.parameters, sizeof command.parameters, "%s", parameters);
    bool loaded = created && send_command(DM_TABLE_LOAD, &command, flags, count);
    explicit_bzero(&command, sizeof command);
    explicit_bzero(parameters, strlen(parameters));
    /* Without a flag, this command resumes the device, which puts its table in force. */
    return loaded && send_command(DM_DEV_SUSPEND, &command, 0, count);
}
