#include "topology.h"

#include <numa.h>

#include "guest/channel/protocol.h"

struct topology *topology_new()
{
    struct topology *topology = g_new0(struct topology, 1);
    topology->cpus = g_array_new(FALSE, FALSE, sizeof(struct host_cpu));
    return topology;
}

void topology_free(struct topology *topology)
{
    g_array_unref(topology->cpus);
    g_free(topology);
}

/* The kernel lists a core's CPUs as "3,67" or "6-7". */
static void read_core(const char *root, struct host_cpu *cpu)
{
    g_autofree char *path = g_strdup_printf(
        "%s/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", root, cpu->number);
    g_autofree char *list = nullptr;
    if (!g_file_get_contents(path, &list, nullptr, nullptr))
        return;
    cpu->core = strtoul(list, nullptr, 10);
    cpu->threads = 0;
    for (char *at = list; g_ascii_isdigit(*at); at += *at == ',') {
        unsigned long first = strtoul(at, &at, 10);
        cpu->threads += 1 + (*at == '-' ? strtoul(at + 1, &at, 10) - first : 0);
    }
}

static void read_nodes(struct topology *topology)
{
    topology->node_count = MIN(numa_max_node() + 1, MAX_NUMA_NODES);
    struct bitmask *allowed = numa_get_mems_allowed();
    for (int node = 0; node < (int)topology->node_count; node++) {
        long long bytes =
            numa_bitmask_isbitset(allowed, node) ? numa_node_size64(node, nullptr) : 0;
        topology->memory_mib[node] = MAX(bytes, 0) >> 20;
        for (int other = 0; other < (int)topology->node_count; other++)
            topology->distance[node][other] = numa_distance(node, other);
    }
    numa_bitmask_free(allowed);
}

struct topology *topology_read(const char *root)
{
    struct topology *topology = topology_new();
    if (numa_available() >= 0)
        read_nodes(topology);
    cpu_set_t mask[CPU_MASK_BITS / CPU_SETSIZE];
    CPU_ZERO_S(sizeof mask, mask);
    sched_getaffinity(0, sizeof mask, mask);
    for (unsigned number = 0; number < CPU_MASK_BITS; number++) {
        if (!CPU_ISSET_S(number, sizeof mask, mask))
            continue;
        int node = topology->node_count ? numa_node_of_cpu((int)number) : 0;
        struct host_cpu cpu = {number, CLAMP(node, 0, MAX_NUMA_NODES - 1), number, 1};
        read_core(root, &cpu);
        g_array_append_val(topology->cpus, cpu);
    }
    return topology;
}
