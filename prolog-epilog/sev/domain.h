/* From an allocation and a host's capabilities to a libvirt domain. It touches no system. */
#pragma once

#include <stdint.h>

#include "layout.h"
#include "prolog-epilog/common/error.h"

#define WINDOW "window" /* its file, among the channels */

/* The guest's user-mode network. The range is set aside for benchmarks, so no site routes it. */
#define GUEST_NETWORK "198.18.0"
#define GUEST_GATEWAY GUEST_NETWORK ".2"
#define GUEST_NAME_SERVER GUEST_NETWORK ".3"
#define GUEST_ADDRESS GUEST_NETWORK ".15"
/* The guests of a job on several nodes have the addresses from 198.19.0.1 on, and use this port. */
#define MESH_FIRST_ADDRESS (198U << 24 | 19U << 16 | 1U)
#define MESH_PORT 51820

struct domain_request {
    const char *name, *templates, *qemu, *image;
    const char *firmware; /* empty for QEMU's own */
    const char *channels; /* the folder of the sockets that QEMU connects to */
    const char *scratch;  /* the scratch disk's file, or NULL */
    const struct layout *layout;
    uint64_t memory_mib;
    bool kvm, amd, network;
    bool exclusive;           /* the guest may keep its cores while it waits */
    const char *protection;   /* NULL under emulation */
    const char *capabilities; /* libvirt's domain capabilities, if there is a protection */
    GHashTable *sealed;       /* for a sealed guest, the further values of its templates */
};

char *domain_xml(const struct domain_request *request, GError **error);
