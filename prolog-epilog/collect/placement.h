/* Where a guest's memory really is. */
#pragma once

#include "prolog-epilog/sev/layout.h"

/*
 * `cgroup` is the memory cgroup that QEMU is in, and `nodes` (of unsigned) are the NUMA nodes that
 * the guest should use. The sample with the most memory stays.
 */
void placement_sample(const char *cgroup, const char *proc, const GArray *nodes, GKeyFile *figures);
/* A line for the user if much of the sampled memory is not where it should be; otherwise nullptr.
 */
char *placement_warning(GKeyFile *figures, const struct layout *layout, uint64_t guest_mib);
