/* Drivers and ports. */
#include "agent.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"
#include "guest/system/modules.h"

constexpr int MAX_PORTS = 8;

void load_modules(const char *group)
{
    AUTO_FREE char *pattern = format_text("/modules/%s/*.ko", group);
    AUTO_FREE char *failure = insert_modules(pattern);
    if (failure)
        fail("%s", failure);
}

static int try_port(const char *name)
{
    for (int device = 0; device < MAX_PORTS; device++) {
        for (int number = 1; number < MAX_PORTS; number++) {
            char path[64], text[64];
            snprintf(path, sizeof path, "/sys/class/virtio-ports/vport%dp%d/name", device, number);
            read_text(path, text, sizeof text);
            text[strcspn(text, "\n")] = '\0';
            snprintf(path, sizeof path, "/dev/vport%dp%d", device, number);
            if (strcmp(text, name) == 0)
                return open(path, O_RDWR | O_CLOEXEC);
        }
    }
    return -1;
}

/* Ports get their names a moment after the driver loads. The supervisor keeps the deadline. */
int open_port(const char *name)
{
    int fd;
    while ((fd = try_port(name)) < 0)
        usleep(1000);
    return fd;
}
