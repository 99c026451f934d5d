/* The job's own network: a WireGuard link to each of its other guests. Failures set errno. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>

#include "guest/channel/protocol.h"

#define MESH_DEVICE "wg0"

struct peer {
    uint8_t key[KEY_SIZE];
    struct in_addr address;      /* on the job's network */
    struct sockaddr_in endpoint; /* its node's, on the site's */
};

/* Makes the device and its key. The private half stays in the kernel. */
bool mesh_create(uint16_t port, uint8_t public_key[KEY_SIZE]);
bool mesh_add_peer(const struct peer *peer);
