/* An enclave's EPC faults, from the best source that the node has. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Linux calls this in the faulting task, for each page that it loads back into the EPC. */
#define EPC_RELOAD_SYMBOL "sgx_encl_eldu"

struct epc_faults {
    char *driver;
    uint32_t driver_last;
    uint64_t driver_total;
    struct counter *reloads;
};

void epc_open(struct epc_faults *faults, const char *sys, int cgroup, const char *symbol);
void epc_sample(struct epc_faults *faults, GKeyFile *figures);
/* With no better source, gives the job's minor faults, which include its EPC faults. */
void epc_bound(GKeyFile *figures);
