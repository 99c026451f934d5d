#include "mesh.h"

#include <linux/genetlink.h>
#include <linux/rtnetlink.h>
#include <linux/wireguard.h>
#include <string.h>
#include <sys/random.h>

#include "guest/channel/scope.h"

/* Fewer, larger packets. The network card below cuts them up, and the host joins them again. */
constexpr int MTU = 8920;

/* Netlink by hand, since distributions ship no library for it that can be linked statically. */
union message {
    struct nlmsghdr head;
    char bytes[4096];
};

/* An attribute to copy out of the answer. */
struct wanted {
    uint16_t type, size;
    void *value;
};

static uint16_t wireguard_family;

static void *extend(union message *message, size_t size)
{
    void *place = message->bytes + message->head.nlmsg_len;
    message->head.nlmsg_len += NLA_ALIGN(size);
    return memset(place, 0, NLA_ALIGN(size));
}

static struct nlattr *put(union message *message, uint16_t type, const void *value, size_t size)
{
    struct nlattr *attribute = extend(message, NLA_HDRLEN + size);
    *attribute = (struct nlattr){NLA_HDRLEN + size, type};
    memcpy(attribute + 1, value, size);
    return attribute;
}

/* Whatever is put from here to the message's end lies inside. */
static struct nlattr *open_nest(union message *message, uint16_t type)
{
    return put(message, type | NLA_F_NESTED, "", 0);
}

static void close_nest(const union message *message, struct nlattr *nest)
{
    nest->nla_len = message->bytes + message->head.nlmsg_len - (char *)nest;
}

static bool find(const union message *answer, const struct wanted *wanted)
{
    for (size_t at = NLMSG_HDRLEN + GENL_HDRLEN; at < answer->head.nlmsg_len;) {
        const struct nlattr *attribute = (const void *)(answer->bytes + at);
        if (attribute->nla_type == wanted->type)
            return memcpy(wanted->value, attribute + 1, wanted->size);
        at += NLA_ALIGN(attribute->nla_len);
    }
    errno = ENOMSG;
    return false;
}

/* Wipes the message, since a key may be in it or in the answer. */
static bool ask_kernel(int bus, union message *message, const struct wanted *wanted)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, bus);
    message->head.nlmsg_flags |= NLM_F_REQUEST | NLM_F_ACK;
    bool done = send(fd, message, message->head.nlmsg_len, 0) > 0 &&
                recv(fd, message, sizeof *message, 0) > 0;
    if (done && message->head.nlmsg_type == NLMSG_ERROR) {
        errno = -((const struct nlmsgerr *)(message->bytes + NLMSG_HDRLEN))->error;
        done = errno == 0 && !wanted;
    } else if (done && wanted) {
        done = find(message, wanted);
    }
    explicit_bzero(message, sizeof *message);
    return done;
}

static void begin(union message *message, uint16_t family, uint8_t command)
{
    *message = (union message){.head = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = family}};
    *(struct genlmsghdr *)extend(message, GENL_HDRLEN) =
        (struct genlmsghdr){.cmd = command, .version = WG_GENL_VERSION};
    if (family == wireguard_family)
        put(message, WGDEVICE_A_IFNAME, MESH_DEVICE, sizeof MESH_DEVICE);
}

static bool add_device()
{
    union message message = {.head = {NLMSG_HDRLEN, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0, 0}};
    extend(&message, sizeof(struct ifinfomsg));
    put(&message, IFLA_IFNAME, MESH_DEVICE, sizeof MESH_DEVICE);
    put(&message, IFLA_MTU, &(uint32_t){MTU}, sizeof(uint32_t));
    struct nlattr *info = open_nest(&message, IFLA_LINKINFO);
    put(&message, IFLA_INFO_KIND, WG_GENL_NAME, sizeof WG_GENL_NAME);
    close_nest(&message, info);
    if (!ask_kernel(NETLINK_ROUTE, &message, nullptr))
        return false;
    begin(&message, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
    put(&message, CTRL_ATTR_FAMILY_NAME, WG_GENL_NAME, sizeof WG_GENL_NAME);
    return ask_kernel(NETLINK_GENERIC, &message,
                      &(struct wanted){CTRL_ATTR_FAMILY_ID, sizeof(uint16_t), &wireguard_family});
}

bool mesh_create(uint16_t port, uint8_t public_key[KEY_SIZE])
{
    uint8_t secret[KEY_SIZE];
    if (!add_device() || getrandom(secret, sizeof secret, 0) != sizeof secret)
        return false;
    union message message;
    begin(&message, wireguard_family, WG_CMD_SET_DEVICE);
    put(&message, WGDEVICE_A_PRIVATE_KEY, secret, sizeof secret);
    put(&message, WGDEVICE_A_LISTEN_PORT, &port, sizeof port);
    explicit_bzero(secret, sizeof secret);
    if (!ask_kernel(NETLINK_GENERIC, &message, nullptr))
        return false;
    begin(&message, wireguard_family, WG_CMD_GET_DEVICE);
    message.head.nlmsg_flags = NLM_F_DUMP;
    return ask_kernel(NETLINK_GENERIC, &message,
                      &(struct wanted){WGDEVICE_A_PUBLIC_KEY, KEY_SIZE, public_key});
}

bool mesh_add_peer(const struct peer *peer)
{
    union message message;
    begin(&message, wireguard_family, WG_CMD_SET_DEVICE);
    struct nlattr *nests[4];
    nests[0] = open_nest(&message, WGDEVICE_A_PEERS);
    nests[1] = open_nest(&message, 0);
    put(&message, WGPEER_A_PUBLIC_KEY, peer->key, KEY_SIZE);
    put(&message, WGPEER_A_ENDPOINT, &peer->endpoint, sizeof peer->endpoint);
    nests[2] = open_nest(&message, WGPEER_A_ALLOWEDIPS);
    nests[3] = open_nest(&message, 0);
    put(&message, WGALLOWEDIP_A_FAMILY, &(uint16_t){AF_INET}, sizeof(uint16_t));
    put(&message, WGALLOWEDIP_A_IPADDR, &peer->address, sizeof peer->address);
    put(&message, WGALLOWEDIP_A_CIDR_MASK, &(uint8_t){32}, sizeof(uint8_t));
    for (size_t i = 0; i < COUNT_OF(nests); i++)
        close_nest(&message, nests[i]);
    return ask_kernel(NETLINK_GENERIC, &message, nullptr);
}
