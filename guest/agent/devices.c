/* Drivers and ports. */
#include "agent.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "guest/channel/scope.h"

#define MAX_PORTS 8

void load_modules(const char *group)
{
    AUTO_FREE char *pattern = format_text("/modules/%s/*.ko", group);
    glob_t modules;
    if (glob(pattern, 0, NULL, &modules))
        return;
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        AUTO_CLOSE int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        /* ENODEV: a driver for hardware that this guest lacks. EEXIST: two groups need it. */
        if (syscall(SYS_finit_module, fd, "", 0) && errno != ENODEV && errno != EEXIST)
            fail("can't load %s: %m", modules.gl_pathv[i]);
        unlink(modules.gl_pathv[i]);
    }
    globfree(&modules);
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
