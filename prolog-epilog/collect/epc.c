#include "epc.h"

#include "counter.h"
#include "figures.h"

#define FIGURE "enclave.epc_faults"
#define DRIVER_COUNTER "sgx_loaded_back"

void epc_open(struct epc_faults *faults, const char *sys, int cgroup, const char *symbol)
{
    *faults = (struct epc_faults){};
    g_autofree char *driver = g_build_filename(sys, "module/isgx", nullptr);
    uint64_t count;
    /* With that driver loaded, the kernel's own may exist but sees no faults. */
    if (!g_file_test(driver, G_FILE_TEST_EXISTS)) {
        faults->reloads = counter_of_calls(sys, cgroup, symbol, nullptr);
    } else if (number_of(driver, "parameters/" DRIVER_COUNTER, "", &count)) {
        faults->driver = g_steal_pointer(&driver);
        faults->driver_last = (uint32_t)count;
    }
}

void epc_sample(struct epc_faults *faults, GKeyFile *figures)
{
    uint64_t count;
    if (faults->reloads) {
        figure_set(figures, FIGURE, counter_read(faults->reloads), "kprobe");
    } else if (faults->driver &&
               number_of(faults->driver, "parameters/" DRIVER_COUNTER, "", &count)) {
        /* SCONE's counter is the whole node's, and its 32 bits can wrap within a day. */
        faults->driver_total += (uint32_t)count - faults->driver_last;
        faults->driver_last = (uint32_t)count;
        figure_set(figures, FIGURE, faults->driver_total, "scone_driver");
    }
}

void epc_bound(GKeyFile *figures)
{
    uint64_t count;
    if (!figure_get(figures, FIGURE, &count) && figure_get(figures, "usage.minor_faults", &count))
        figure_set(figures, FIGURE, count, "minor_faults");
}
