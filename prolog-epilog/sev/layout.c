#include "layout.h"

#include <string.h>

constexpr int HUGE_PAGE_MIB = 2;
/* For more, libvirt needs an emulated IOMMU, which a confidential guest can't use. */
constexpr int MAX_VCPUS = 255;

/* A node can be passed over by giving it a true in `taken`. Returns -1 if none is left. */
static int nearest_memory(const struct topology *host, unsigned from, const bool *taken)
{
    int best = -1;
    for (int node = 0; node < (int)host->node_count; node++)
        if (host->memory_mib[node] > 0 && !(taken && taken[node]) &&
            (best < 0 || host->distance[from][node] < host->distance[from][best]))
            best = node;
    return best;
}

static int by_place(const void *one, const void *other)
{
    const struct host_cpu *a = one, *b = other;
    int64_t order = a->node != b->node   ? (int64_t)a->node - b->node
                    : a->core != b->core ? (int64_t)a->core - b->core
                                         : (int64_t)a->number - b->number;
    return (order > 0) - (order < 0);
}

/* QEMU numbers vCPUs by node, core and thread. A CPU belongs with its nearest memory. */
static GArray *in_guest_order(const struct topology *host)
{
    GArray *cpus = g_array_copy(host->cpus);
    for (guint i = 0; i < cpus->len; i++) {
        struct host_cpu *cpu = &g_array_index(cpus, struct host_cpu, i);
        if (host->memory_mib[cpu->node] == 0)
            cpu->node = MAX(nearest_memory(host, cpu->node, nullptr), 0);
    }
    g_array_sort(cpus, by_place);
    return cpus;
}

/* The guest is told of threads only where every core has the same number of them in the job. */
static void count_threads(struct layout *layout, const GArray *cpus)
{
    const struct host_cpu *cpu = (const void *)cpus->data;
    layout->whole_cores = true;
    for (unsigned first = 0, held; first < cpus->len; first += held) {
        for (held = 1; first + held < cpus->len && cpu[first + held].core == cpu[first].core;)
            held++;
        layout->whole_cores &= held == cpu[first].threads;
        layout->threads = first == 0 || held == layout->threads ? held : 1;
    }
}

static void share_by_cpus(struct layout *layout, const GArray *cpus)
{
    for (guint vcpu = 0; vcpu < cpus->len; vcpu++) {
        unsigned node = g_array_index(cpus, struct host_cpu, vcpu).node;
        if (layout->share_count == 0 || layout->shares[layout->share_count - 1].node != node)
            layout->shares[layout->share_count++] = (struct share){node, vcpu, 0, 0, {}};
        layout->shares[layout->share_count - 1].vcpus++;
    }
}

/* Each of these two returns why it can't be given, or nullptr. */
static const char *mirror(struct layout *layout, const struct topology *host,
                          const struct layout_request *request)
{
    if (layout->share_count > 1 && !request->can_bind)
        return "this node's kernel can't bind encrypted memory to NUMA nodes";
    uint64_t pages = request->memory_mib / HUGE_PAGE_MIB, given = 0;
    for (unsigned i = 0; i < layout->share_count; i++) {
        struct share *share = &layout->shares[i];
        uint64_t so_far = pages * (share->first_vcpu + share->vcpus) / layout->cpus->len;
        share->memory_mib = (so_far - given) * HUGE_PAGE_MIB;
        given = so_far;
        if (share->memory_mib == 0)
            return "the job has too little memory to share out";
        if (share->memory_mib > host->memory_mib[share->node])
            return "a NUMA node has less memory than its CPUs' share";
        for (unsigned other = 0; other < layout->share_count; other++)
            share->distance[other] = host->distance[share->node][layout->shares[other].node];
    }
    return nullptr;
}

static const char *local(struct layout *layout, const struct topology *host, uint64_t memory_mib)
{
    const struct share *best = nullptr;
    for (const struct share *at = layout->shares; at < layout->shares + layout->share_count; at++)
        if (host->memory_mib[at->node] >= memory_mib && (!best || at->vcpus > best->vcpus))
            best = at;
    if (!best)
        return "the job's memory does not fit on one of its NUMA nodes";
    layout->shares[0] = (struct share){.node = best->node, .memory_mib = memory_mib};
    layout->share_count = 1;
    return nullptr;
}

static void interleave(struct layout *layout, const struct topology *host, uint64_t memory_mib)
{
    bool taken[MAX_NUMA_NODES] = {};
    uint64_t room = 0;
    for (unsigned i = 0; i < layout->share_count; i++) {
        taken[layout->shares[i].node] = true;
        room += host->memory_mib[layout->shares[i].node];
    }
    /* A job with few CPUs may have more memory than their nodes. */
    for (int node;
         room < memory_mib && (node = nearest_memory(host, layout->shares[0].node, taken)) >= 0;) {
        layout->shares[layout->share_count++] = (struct share){.node = node};
        taken[node] = true;
        room += host->memory_mib[node];
    }
    for (unsigned i = 0; i < layout->share_count; i++)
        layout->shares[i].memory_mib = memory_mib / layout->share_count;
}

static void place_memory(struct layout *layout, const struct topology *host,
                         const struct layout_request *request)
{
    if (strcmp(request->policy, "mirror") == 0) {
        layout->policy = "mirror";
        layout->notice = mirror(layout, host, request);
    } else if (strcmp(request->policy, "local") == 0) {
        layout->policy = "local";
        layout->notice = local(layout, host, request->memory_mib);
    }
    if (layout->notice || strcmp(layout->policy, "interleave") == 0) {
        layout->policy = "interleave";
        interleave(layout, host, request->memory_mib);
    }
}

/* Sockets are all of one size, and none may span the guest's nodes. */
static unsigned count_sockets(const struct layout *layout)
{
    if (strcmp(layout->policy, "mirror") != 0)
        return 1;
    for (unsigned i = 1; i < layout->share_count; i++)
        if (layout->shares[i].vcpus != layout->shares[0].vcpus)
            return layout->cpus->len / layout->threads;
    return layout->share_count;
}

struct layout *layout_plan(const struct topology *host, const struct layout_request *request)
{
    struct layout *layout = g_new0(struct layout, 1);
    layout->policy = "interleave";
    layout->threads = 1;
    g_autoptr(GArray) cpus = in_guest_order(host);
    while (request->memory_mib > 0 && cpus->len > MAX_VCPUS) {
        unsigned core = g_array_index(cpus, struct host_cpu, cpus->len - 1).core;
        while (cpus->len > 1 && g_array_index(cpus, struct host_cpu, cpus->len - 1).core == core)
            g_array_set_size(cpus, cpus->len - 1);
    }
    layout->spare_cpus = host->cpus->len - cpus->len;
    layout->cpus = g_array_new(FALSE, FALSE, sizeof(unsigned));
    for (guint i = 0; i < cpus->len; i++)
        g_array_append_val(layout->cpus, g_array_index(cpus, struct host_cpu, i).number);
    count_threads(layout, cpus);
    if (host->node_count > 0) {
        share_by_cpus(layout, cpus);
        place_memory(layout, host, request);
    }
    layout->sockets = count_sockets(layout);
    layout->cores = cpus->len / layout->threads / MAX(layout->sockets, 1);
    return layout;
}

void layout_free(struct layout *layout)
{
    g_array_unref(layout->cpus);
    g_free(layout);
}

uint64_t layout_misplaced_mib(const struct layout *layout, const uint64_t mib[MAX_NUMA_NODES])
{
    uint64_t planned[MAX_NUMA_NODES] = {}, whole = 0, measured = 0, in_place = 0;
    for (unsigned i = 0; i < layout->share_count; i++)
        whole += planned[layout->shares[i].node] = layout->shares[i].memory_mib;
    for (unsigned node = 0; node < MAX_NUMA_NODES; node++) {
        measured += mib[node];
        in_place += MIN(planned[node], mib[node]);
    }
    /* What exceeds the whole guest is QEMU's own. */
    return MIN(measured, whole) - in_place;
}
