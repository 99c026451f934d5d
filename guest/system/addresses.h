/* The addresses that host and guest agree on. Their range is for benchmarks: no site routes it. */
#pragma once

/* The guest's user-mode network. */
#define GUEST_NETWORK "198.18.0"
#define GUEST_GATEWAY GUEST_NETWORK ".2"
#define GUEST_NAME_SERVER GUEST_NETWORK ".3"
#define GUEST_ADDRESS GUEST_NETWORK ".15"

/* The guests of a job on several nodes have the addresses from 198.19.0.1 on, and use this port. */
constexpr unsigned MESH_FIRST_ADDRESS = 198U << 24 | 19U << 16 | 1U;
constexpr int MESH_PORT = 51820;
