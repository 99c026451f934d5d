/* Drivers, ports and the network card. */
#include "agent.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "guest/channel/scope.h"

#define MAX_PORTS 8

void load_modules(void)
{
    glob_t modules;
    if (glob("/modules/*.ko", 0, NULL, &modules))
        return;
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        AUTO_CLOSE int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        /* ENODEV: a driver for hardware that this guest lacks. */
        if (syscall(SYS_finit_module, fd, "", 0) && errno != ENODEV)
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

static struct sockaddr address_of(const char *text)
{
    union {
        struct sockaddr any;
        struct sockaddr_in in;
    } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)}};
    return address.any;
}

static void configure(int fd, unsigned long request, void *argument)
{
    if (ioctl(fd, request, argument))
        fail("can't set up the network: %m");
}

void start_network(const struct frame *setup)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    configure(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
    const char *address = field_get(setup, "address", NULL);
    if (!address)
        return;
    configure(fd, SIOCSIFADDR,
              &(struct ifreq){.ifr_name = "eth0", .ifr_addr = address_of(address)});
    configure(fd, SIOCSIFNETMASK,
              &(struct ifreq){.ifr_name = "eth0", .ifr_netmask = address_of("255.255.255.0")});
    configure(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "eth0", .ifr_flags = IFF_UP});
    configure(fd, SIOCADDRT,
              &(struct rtentry){.rt_dst = address_of("0.0.0.0"),
                                .rt_genmask = address_of("0.0.0.0"),
                                .rt_gateway = address_of(setup_text(setup, "gateway")),
                                .rt_flags = RTF_UP | RTF_GATEWAY});
}
