/* Bytes that passed through read and write calls, as /proc counts them. Uses libc alone. */
#pragma once

#include <stdint.h>

struct transfers {
    uint64_t read, written;
};

/* By the children that this process has waited for. */
struct transfers transfers_of_children();
/* Adds the processes in the cgroup.procs files that match, with the children they waited for. */
void transfers_add_members(struct transfers *sum, const char *proc, const char *pattern);
