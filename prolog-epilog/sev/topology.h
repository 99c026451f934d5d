/* The job's share of this machine. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct host_cpu {
    unsigned number, node;
    unsigned core;    /* the lowest-numbered CPU of its core */
    unsigned threads; /* how many CPUs its core has, the job's or not */
};

constexpr int MAX_NUMA_NODES = 64;

struct topology {
    GArray *cpus;        /* of struct host_cpu: those that the job may use */
    unsigned node_count; /* 0 on a kernel without NUMA */
    /* 0 for a node that has no memory, or none that the job may use. */
    uint64_t memory_mib[MAX_NUMA_NODES];
    uint8_t distance[MAX_NUMA_NODES][MAX_NUMA_NODES];
};

typedef struct topology Topology;
struct topology *topology_new();
void topology_free(struct topology *topology);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Topology, topology_free)

/* What this process may use. */
struct topology *topology_read(const char *root);
