/* The guest's network card, and the job's own network where it has several nodes. */
#include "agent.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"
#include "guest/system/interface.h"
#include "guest/system/mesh.h"

static uint32_t setup_address(const struct frame *setup, const char *name)
{
    return inet_network(setup_text(setup, name));
}

/*
 * The card has the same address as the tunnel, so whichever of the two an MPI library picks, its
 * peers are reached through the tunnel. What claims to be from them any other way is dropped.
 */
static void start_mesh(const struct frame *setup, int port)
{
    load_modules("mesh");
    uint8_t key[KEY_SIZE] = {};
    if (!mesh_create(setup_number(setup, "mesh"), key) ||
        !write_text("/proc/sys/net/ipv4/conf/" CARD "/rp_filter", "1") ||
        !interface_up(MESH_DEVICE, setup_address(setup, "address"), IN_CLASSB_NET))
        fail("can't start WireGuard: %m");
    frame_send(port, FRAME_KEY, key, sizeof key);
}

void start_network(const struct frame *setup, int port)
{
    if (!interface_up("lo", INADDR_LOOPBACK, IN_CLASSA_NET) ||
        (field_get(setup, "address", nullptr) &&
         !card_up(setup_address(setup, "address"), setup_address(setup, "gateway"))))
        fail("can't set up the network: %m");
    if (field_get(setup, "mesh", nullptr))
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
        peer->key[i] = strtoul((char[]){key[2 * i], key[2 * i + 1], '\0'}, nullptr, 16);
    peer->endpoint.sin_family = AF_INET;
    peer->endpoint.sin_port = htons(strtoul(port, nullptr, 10));
    return inet_aton(address, &peer->address) && inet_aton(endpoint, &peer->endpoint.sin_addr);
}

void meet_peers(int port, struct buffer *in)
{
    struct frame peers;
    if (!frame_receive(port, in, &peers) || peers.type != FRAME_PEERS)
        fail("the supervisor did not describe the job's other nodes");
    for (const char *text = nullptr; (text = field_get(&peers, "peer", text));) {
        struct peer peer = {};
        if (!read_peer(text, &peer) || !mesh_add_peer(&peer))
            fail("can't add a node to the job's network: %m");
    }
    replace_files(&peers);
}
