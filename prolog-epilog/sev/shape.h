/* The guest's size, from the job's allocation. */
#pragma once

#include <stdint.h>

#include "layout.h"
#include "prolog-epilog/common/job.h"

struct memory_split {
    uint64_t job_mib;   /* what the user asked for: the limit inside the guest */
    uint64_t guest_mib; /* that, and the guest kernel's own needs */
};

/* Undoes what the submit filter added, and shares it between the guest's kernel and the host. */
bool split_memory(uint64_t allocated_mib, uint64_t base_mib, uint64_t percent,
                  struct memory_split *split, GError **error);
bool job_memory(const struct job *job, struct memory_split *split, GError **error);

/* For a guest of that size, on the CPUs that this process may use. */
struct layout *job_layout(const struct job *job, uint64_t memory_mib);

/* A confidential guest does all its I/O through bounce buffers, which come out of its memory. */
struct io_shape {
    unsigned queues; /* of the scratch disk */
    uint64_t bounce_mib;
};
struct io_shape io_shape(uint64_t guest_mib, unsigned vcpus);
