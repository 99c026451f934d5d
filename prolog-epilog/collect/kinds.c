#include "kinds.h"

#include <string.h>

#include "prolog-epilog/common/backend.h"

enum kind kind_of(const struct job *job)
{
    const struct backend *backend = backend_of(job, nullptr);
    if (!backend || !backend->kind)
        return NATIVE;
    return backend->has_enclaves ? ENCLAVE : GUEST;
}

bool counts_syscalls(const struct job *job)
{
    return kind_of(job) == ENCLAVE ||
           (kind_of(job) == NATIVE && (*job_text(job, "options", "tee-profile") ||
                                       strcmp(job_text(job, "telemetry", "syscalls"), "all") == 0));
}
