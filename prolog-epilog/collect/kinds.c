#include "kinds.h"

#include <string.h>

#include "prolog-epilog/common/backend.h"

static const char *const backend_kinds[] = {[GUEST] = "sev", [ENCLAVE] = "sgx"};

enum kind kind_of(const struct job *job)
{
    const struct backend *backend = backend_of(job, NULL);
    for (size_t kind = 0; backend && kind < G_N_ELEMENTS(backend_kinds); kind++)
        if (g_strcmp0(backend->kind, backend_kinds[kind]) == 0)
            return (enum kind)kind;
    return NATIVE;
}

bool counts_syscalls(const struct job *job)
{
    return kind_of(job) == ENCLAVE ||
           (kind_of(job) == NATIVE && (*job_text(job, "options", "tee-profile") ||
                                       strcmp(job_text(job, "telemetry", "syscalls"), "all") == 0));
}
