/* Carries many relays' sessions over one port. It trusts neither side. */
#pragma once

#include "protocol.h"

struct router_client;

struct router {
    int port, listener;
    int window;         /* its file, or -1 */
    bool freeze_silent; /* have the runner freeze a session while its relay is stopped */
    /* Takes a frame of session 0, and says whether it was in order. May be nullptr. */
    bool (*control)(const struct frame *frame);
    struct buffer in, out;

    struct router_client *clients;
    size_t client_count;
    uint32_t last_session;
    /* Bytes sent to the port: so far, and by the time that each slot is the guest's again. */
    uint64_t sent, returned_at[OUTPUT_SLOTS];
};

enum router_result { ROUTER_OK, ROUTER_WOKEN, ROUTER_PORT_CLOSED, ROUTER_BAD_FRAME };

/* One round of waiting and forwarding. ROUTER_WOKEN means that `wake` can be read. */
enum router_result router_step(struct router *router, int wake, int timeout_ms);
/* Has one of the relays print a text on its stderr. False if there is none. */
bool router_tell(struct router *router, const char *text);
/* True while there are relays, and all of them are stopped. */
bool router_is_frozen(const struct router *router);
void router_free(struct router *router);
