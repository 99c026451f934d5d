/* Where a guest's memory really is. */
#pragma once

#include <glib.h>

/*
 * `cgroup` is the memory cgroup that QEMU is in, and `nodes` (of unsigned) are the NUMA nodes that
 * the guest should use. The sample with the most memory stays.
 */
void placement_sample(const char *cgroup, const char *proc, const GArray *nodes, GKeyFile *figures);
