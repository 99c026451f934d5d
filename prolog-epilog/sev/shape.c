#include "shape.h"

#include <inttypes.h>

/* The guest's kernel gets this much of the base. QEMU, libvirt and the file server get the rest. */
constexpr int GUEST_PERCENT_OF_BASE = 40;
/* Of what grows with the job, the host needs only page tables. */
constexpr int GUEST_PERCENT_OF_GROWTH = 75;
/* A guest under QEMU 10 hangs at its start with 16 MiB. */
constexpr int BOUNCE_MIB_PER_QUEUE = 64;
/* Each further queue takes 0.8% of this, which the guest's share of the growth can pay for. */
constexpr int GUEST_MIB_PER_QUEUE = 8192;
constexpr int MAX_QUEUES = 16;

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

bool job_memory(const struct job *job, struct memory_split *split, GError **error)
{
    return split_memory(job_number(job, "job", "memory_mib"),
                        job_number(job, "guest", "memory_base"),
                        job_number(job, "guest", "memory_percent"), split, error);
}

struct layout *job_layout(const struct job *job, uint64_t memory_mib)
{
    g_autoptr(Topology) host = topology_read("/");
    return layout_plan(
        host, &(struct layout_request){.policy = job_text(job, "options", "tee-numa"),
                                       .memory_mib = memory_mib,
                                       .can_bind = job_is_emulated(job) ||
                                                   job_flag(job, "guest", "bind_private_memory")});
}

struct io_shape io_shape(uint64_t guest_mib, unsigned vcpus)
{
    unsigned queues = MIN(MIN(vcpus, MAX_QUEUES), 1 + guest_mib / GUEST_MIB_PER_QUEUE);
    return (struct io_shape){queues, (uint64_t)queues * BOUNCE_MIB_PER_QUEUE};
}
