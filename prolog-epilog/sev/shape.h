/* The guest's size and place, from the job's allocation. */
#pragma once

#include <stdint.h>

#include "prolog-epilog/common/error.h"

struct memory_split {
    uint64_t job_mib;   /* what the user asked for: the limit inside the guest */
    uint64_t guest_mib; /* that, and the guest kernel's own needs */
};

/* Undoes what the submit filter added, and shares it out between the guest's kernel and the host.
 */
bool split_memory(uint64_t allocated_mib, uint64_t base_mib, uint64_t percent,
                  struct memory_split *split, GError **error);

/* Arrays of unsigned: the CPUs that this process may use, and their NUMA nodes that have memory. */
GArray *own_cpus(void);
GArray *memory_nodes(const GArray *cpus);
/* "0,1,4" */
char *join_numbers(const GArray *numbers);
