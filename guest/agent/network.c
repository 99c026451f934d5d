/* The guest's network card, and the job's own network where it has several nodes. */
#include "agent.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"
#include "mesh.h"

#define CARD "eth0"

static struct sockaddr address_of(const char *text)
{
    union {
        struct sockaddr any;
        struct sockaddr_in in;
    } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)}};
    return address.any;
}

static void configure(unsigned long request, void *argument)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, request, argument))
        fail("can't set up the network: %m");
}

static void bring_up(const char *device, const char *address, const char *mask)
{
    struct ifreq request = {.ifr_addr = address_of(address)};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", device);
    configure(SIOCSIFADDR, &request);
    request.ifr_netmask = address_of(mask);
    configure(SIOCSIFNETMASK, &request);
    request.ifr_flags = IFF_UP;
    configure(SIOCSIFFLAGS, &request);
}

static void add_route(const char *target, const char *mask, const char *gateway)
{
    configure(SIOCADDRT, &(struct rtentry){.rt_dst = address_of(target),
                                           .rt_genmask = address_of(mask),
                                           .rt_gateway = address_of(gateway ? gateway : "0.0.0.0"),
                                           .rt_flags = RTF_UP | (gateway ? RTF_GATEWAY : 0),
                                           .rt_dev = CARD});
}

/*
 * The card has the same address as the tunnel, so whichever of the two an MPI library picks, its
 * peers are reached through the tunnel. What claims to be from them any other way is dropped.
 */
static void start_mesh(const struct frame *setup, int port)
{
    load_modules("mesh");
    uint8_t key[KEY_SIZE] = {0};
    if (!mesh_create(setup_number(setup, "mesh"), key) ||
        !write_text("/proc/sys/net/ipv4/conf/" CARD "/rp_filter", "1"))
        fail("can't start WireGuard: %m");
    bring_up(MESH_DEVICE, setup_text(setup, "address"), "255.255.0.0");
    frame_send(port, FRAME_KEY, key, sizeof key);
}

void start_network(const struct frame *setup, int port)
{
    bring_up("lo", "127.0.0.1", "255.0.0.0");
    const char *address = field_get(setup, "address", NULL);
    if (!address)
        return;
    bring_up(CARD, address, "255.255.255.255");
    add_route(setup_text(setup, "gateway"), "255.255.255.255", NULL);
    add_route("0.0.0.0", "0.0.0.0", setup_text(setup, "gateway"));
    if (field_get(setup, "mesh", NULL))
        start_mesh(setup, port);
}

/* "KEY ADDRESS ENDPOINT PORT" */
static bool read_peer(const char *text, struct peer *peer)
{
    char key[2 * KEY_SIZE + 1], address[INET_ADDRSTRLEN], endpoint[INET_ADDRSTRLEN], port[6];
    errno = EINVAL;
    if (sscanf(text, "%64s %15s %15s %5s", key, address, endpoint, port) != 4 ||
        strlen(key) != sizeof key - 1)
        return false;
    for (size_t i = 0; i < KEY_SIZE; i++)
        peer->key[i] = strtoul((char[]){key[2 * i], key[2 * i + 1], '\0'}, NULL, 16);
    peer->endpoint.sin_family = AF_INET;
    peer->endpoint.sin_port = htons(strtoul(port, NULL, 10));
    return inet_aton(address, &peer->address) && inet_aton(endpoint, &peer->endpoint.sin_addr);
}

void meet_peers(int port, struct buffer *in)
{
    struct frame peers;
    if (!frame_receive(port, in, &peers) || peers.type != FRAME_PEERS)
        fail("the supervisor did not describe the job's other nodes");
    for (const char *text = NULL; (text = field_get(&peers, "peer", text));) {
        struct peer peer = {0};
        if (!read_peer(text, &peer) || !mesh_add_peer(&peer))
            fail("can't add a node to the job's network: %m");
    }
    replace_files(&peers);
}
