/*
 * The network of a job on several nodes. The card, which the host can write to, stays in the first
 * network namespace with WireGuard's socket. The job gets another, with only the tunnel in it.
 */
#include "stage.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <openssl/crypto.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "guest/channel/scope.h"
#include "guest/system/interface.h"
#include "guest/system/mesh.h"

void network_loopback()
{
    must(interface_up("lo", INADDR_LOOPBACK, IN_CLASSA_NET), "set up the network");
}

json_t *network_make_key()
{
    uint8_t key[KEY_SIZE];
    char hex[2 * KEY_SIZE + 1];
    load_modules("mesh");
    must(mesh_create(MESH_PORT, key), "start WireGuard");
    put_hex(hex, key, sizeof key);
    return json_string(hex);
}

/* The key is the broker's word. The endpoint is the host's, and a false one only loses packets. */
static void add_peer(size_t rank, const json_t *key, json_t *endpoint)
{
    struct peer peer = {.address.s_addr = htonl(MESH_FIRST_ADDRESS + rank)};
    const char *address;
    int port;
    size_t size = 0;
    if (!json_is_string(key) || json_unpack(endpoint, "[si]", &address, &port) ||
        !OPENSSL_hexstr2buf_ex(peer.key, KEY_SIZE, &size, json_string_value(key), '\0') ||
        size != KEY_SIZE || !inet_aton(address, &peer.endpoint.sin_addr))
        give_up("node %zu has no key or no address", rank);
    peer.endpoint.sin_family = AF_INET;
    peer.endpoint.sin_port = htons(port);
    must(mesh_add_peer(&peer), "add a node to the job's network");
}

/* Leaves this process in a new namespace, with the tunnel. */
static void take_tunnel_away()
{
    AUTO_CLOSE int outer = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct {
        struct nlmsghdr head;
        struct ifinfomsg link;
        struct rtattr attribute;
        uint32_t pid;
    } request = {{sizeof request, RTM_SETLINK, NLM_F_REQUEST, 0, 0},
                 {.ifi_index = (int)if_nametoindex(MESH_DEVICE)},
                 {RTA_LENGTH(sizeof request.pid), IFLA_NET_NS_PID},
                 getpid()};
    must(unshare(CLONE_NEWNET) == 0 && send(outer, &request, sizeof request, 0) > 0 &&
             if_nametoindex(MESH_DEVICE) > 0,
         "give the job a network of its own");
    /* sysfs shows the devices of the namespace that mounted it. */
    must(umount("/sys") == 0 &&
             mount("sys", "/sys", "sysfs", MS_NOSUID | MS_NODEV | MS_RDONLY, nullptr) == 0,
         "mount /sys");
}

void network_join(const struct manifest *manifest, const json_t *keys)
{
    uint32_t own = MESH_FIRST_ADDRESS + manifest->rank;
    must(card_up(own, ntohl(inet_addr(GUEST_GATEWAY))), "set up the network");
    for (int rank = 0; rank < manifest->nodes; rank++)
        if (rank != manifest->rank)
            add_peer(rank, json_array_get(keys, rank), json_array_get(manifest->endpoints, rank));
    take_tunnel_away();
    network_loopback();
    must(interface_up(MESH_DEVICE, own, IN_CLASSB_NET), "set up the network");
}
