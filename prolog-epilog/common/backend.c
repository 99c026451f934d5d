#include "backend.h"

#include <string.h>

#define RELAY TEE_LIBEXECDIR "/relay"

static const struct backend backends[] = {
    {.protection = "none"},
    /* The kernel clears this flag unless memory encryption is really on. */
    {.protection = "sme", .cpu_flag = "sme"},
    {.protection = "sev", .kind = "sev", .launcher = RELAY, .spans_nodes = true},
    {.protection = "sev-es", .kind = "sev", .launcher = RELAY, .spans_nodes = true},
    {.protection = "sev-snp",
     .kind = "sev",
     .launcher = RELAY,
     .spans_nodes = true,
     .can_seal = true},
    {.protection = "sgx", .kind = "sgx", .launcher = TEE_LIBEXECDIR "/enter", .has_enclaves = true},
};

const struct backend *backend_of(const struct job *job, GError **error)
{
    const char *protection = job_text(job, "partition", "protection");
    for (size_t i = 0; i < G_N_ELEMENTS(backends); i++)
        if (strcmp(backends[i].protection, protection) == 0)
            return &backends[i];
    fail(error, "this release of slurm-tee can't give the protection \"%s\"", protection);
    return nullptr;
}
