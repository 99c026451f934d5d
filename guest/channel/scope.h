/* Memory and descriptors that are released when their variable leaves its scope. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static inline void scope_free(void *variable)
{
    free(*(void **)variable);
}

static inline void scope_close(const int *variable)
{
    int saved = errno;
    if (*variable >= 0)
        close(*variable);
    errno = saved;
}

/* Hands a descriptor over, so that its scope no longer closes it. */
static inline int steal_fd(int *variable)
{
    int fd = *variable;
    *variable = -1;
    return fd;
}

/* For the small, bounded allocations of our own programs. Never for use inside Slurm's. */
static inline void *or_abort(void *allocation)
{
    if (!allocation)
        abort();
    return allocation;
}

#define AUTO_FREE __attribute__((cleanup(scope_free)))
#define AUTO_CLOSE __attribute__((cleanup(scope_close)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
