#include "interface.h"

#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "guest/channel/scope.h"

static struct sockaddr address_of(uint32_t number)
{
    union {
        struct sockaddr any;
        struct sockaddr_in in;
    } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(number)}};
    return address.any;
}

static bool configure(unsigned long request, void *argument)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return ioctl(fd, request, argument) == 0;
}

static bool set(const char *device, unsigned long request, struct ifreq value)
{
    snprintf(value.ifr_name, sizeof value.ifr_name, "%s", device);
    return configure(request, &value);
}

bool interface_up(const char *device, uint32_t address, uint32_t mask)
{
    return set(device, SIOCSIFADDR, (struct ifreq){.ifr_addr = address_of(address)}) &&
           set(device, SIOCSIFNETMASK, (struct ifreq){.ifr_netmask = address_of(mask)}) &&
           set(device, SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
}

static bool add_route(uint32_t target, uint32_t mask, uint32_t gateway)
{
    return configure(SIOCADDRT, &(struct rtentry){.rt_dst = address_of(target),
                                                  .rt_genmask = address_of(mask),
                                                  .rt_gateway = address_of(gateway),
                                                  .rt_flags = RTF_UP | (gateway ? RTF_GATEWAY : 0),
                                                  .rt_dev = CARD});
}

bool card_up(uint32_t address, uint32_t gateway)
{
    return interface_up(CARD, address, ~0U) && add_route(gateway, ~0U, 0) &&
           add_route(0, 0, gateway);
}
