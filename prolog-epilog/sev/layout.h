/* Where a guest's CPUs and memory go, and what the guest is told of that. It touches no system. */
#pragma once

#include "topology.h"

/* The guest's memory on one node of the host. Under mirror it is a node of the guest too. */
struct share {
    unsigned node;
    unsigned first_vcpu, vcpus;
    uint64_t memory_mib;
    uint8_t distance[MAX_NUMA_NODES]; /* to each share */
};

struct layout {
    const char *policy;  /* interleave, mirror or local: the one that is given */
    const char *notice;  /* why that is not the one asked for, or nullptr */
    GArray *cpus;        /* of unsigned: the host's CPU for each vCPU */
    unsigned spare_cpus; /* the job's CPUs that the guest can't have */
    unsigned sockets, cores, threads;
    bool whole_cores; /* no other job has a thread of these cores */
    unsigned share_count;
    struct share shares[MAX_NUMA_NODES];
};

struct layout_request {
    const char *policy;  /* anything but mirror and local means interleave */
    uint64_t memory_mib; /* 0 for a job without a guest */
    bool can_bind;       /* the kernel places this guest's memory range by range */
};

typedef struct layout Layout;
struct layout *layout_plan(const struct topology *host, const struct layout_request *request);
void layout_free(struct layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)

/*
 * How much of the memory measured on each host node is beyond that node's share. Memory that the
 * guest has yet to touch is nowhere, so this never overstates.
 */
uint64_t layout_misplaced_mib(const struct layout *layout, const uint64_t mib[MAX_NUMA_NODES]);
