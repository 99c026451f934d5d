#include "shape.h"

#include <inttypes.h>
#include <numa.h>

#include "guest/channel/protocol.h"

/* The guest's kernel gets this much of the base. QEMU, libvirt and the file server get the rest. */
#define GUEST_PERCENT_OF_BASE 40
/* Of what grows with the job, the host needs only page tables. */
#define GUEST_PERCENT_OF_GROWTH 75

bool split_memory(uint64_t allocated_mib, uint64_t base_mib, uint64_t percent,
                  struct memory_split *split, GError **error)
{
    uint64_t job =
        allocated_mib > base_mib ? (allocated_mib - base_mib) * 100 / (100 + percent) : 0;
    if (job == 0)
        return fail(error,
                    "the job has %" PRIu64 " MiB, and its guest alone needs %" PRIu64
                    "; raise --mem, and check that job_submit.lua calls slurm-tee's filter",
                    allocated_mib, base_mib);
    uint64_t growth = allocated_mib - base_mib - job;
    uint64_t guest =
        job + (base_mib * GUEST_PERCENT_OF_BASE + growth * GUEST_PERCENT_OF_GROWTH) / 100;
    *split = (struct memory_split){.job_mib = job, .guest_mib = guest + guest % 2};
    return true;
}

GArray *own_cpus(void)
{
    cpu_set_t mask[CPU_MASK_BITS / CPU_SETSIZE];
    CPU_ZERO_S(sizeof mask, mask);
    sched_getaffinity(0, sizeof mask, mask);
    GArray *cpus = g_array_new(FALSE, FALSE, sizeof(unsigned));
    for (unsigned cpu = 0; cpu < CPU_MASK_BITS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof mask, mask))
            g_array_append_val(cpus, cpu);
    return cpus;
}

static bool has_cpu_on(const GArray *cpus, unsigned node)
{
    for (size_t i = 0; i < cpus->len; i++)
        if (numa_node_of_cpu((int)g_array_index(cpus, unsigned, i)) == (int)node)
            return true;
    return false;
}

GArray *memory_nodes(const GArray *cpus)
{
    GArray *near = g_array_new(FALSE, FALSE, sizeof(unsigned));
    if (numa_available() < 0)
        return near;
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(unsigned));
    struct bitmask *allowed = numa_get_mems_allowed();
    for (unsigned node = 0; node <= (unsigned)numa_max_node(); node++) {
        if (!numa_bitmask_isbitset(allowed, node))
            continue;
        g_array_append_val(all, node);
        if (has_cpu_on(cpus, node))
            g_array_append_val(near, node);
    }
    numa_bitmask_free(allowed);
    return near->len > 0 ? near : g_array_append_vals(near, all->data, all->len);
}

char *join_numbers(const GArray *numbers)
{
    GString *text = g_string_new("");
    for (size_t i = 0; i < numbers->len; i++)
        g_string_append_printf(text, "%s%u", i ? "," : "", g_array_index(numbers, unsigned, i));
    return g_string_free(text, FALSE);
}
