/* From an allocation and a host's capabilities to a libvirt domain. It touches no system. */
#pragma once

#include <stdint.h>

#include "guest/system/addresses.h"
#include "layout.h"
#include "prolog-epilog/common/error.h"

#define WINDOW "window" /* its file, among the channels */

struct domain_request {
    const char *name, *templates, *qemu, *image;
    const char *firmware; /* empty for QEMU's own */
    const char *channels; /* the folder of the sockets that QEMU connects to */
    const char *scratch;  /* the scratch disk's file, or nullptr */
    const struct layout *layout;
    uint64_t memory_mib;
    bool kvm, amd, network;
    bool exclusive;           /* the guest may keep its cores while it waits */
    const char *protection;   /* nullptr under emulation */
    const char *capabilities; /* libvirt's domain capabilities, if there is a protection */
    GHashTable *sealed;       /* for a sealed guest, the further values of its templates */
};

char *domain_xml(const struct domain_request *request, GError **error);
