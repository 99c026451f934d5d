#include "kvm.h"

#include "counter.h"
#include "figures.h"

#define EXIT "kvm/kvm_exit"
/* Under SEV-ES and SNP a guest makes some exits by VMGEXIT, and names their reason itself. */
#define VMGEXIT "kvm/kvm_vmgexit_enter"

/* The codes are those of Linux's <asm/svm.h>. */
static const struct {
    const char *name, *exit, *vmgexit;
} reasons[] = {
    {"pause", "exit_reason == 0x77", nullptr},
    {"hlt", "exit_reason == 0x78 || exit_reason == 0xa6", nullptr},
    {"npf", "exit_reason == 0x400", "exit_reason == 0x80000001 || exit_reason == 0x80000002"},
    {"interrupt", "exit_reason == 0x60 || exit_reason == 0x64", nullptr},
    {"msr", "exit_reason == 0x7c", "exit_reason == 0x7c"},
    {"io", "exit_reason == 0x7b", "exit_reason == 0x7b"},
    {"cpuid", "exit_reason == 0x72", "exit_reason == 0x72"},
};

struct exits {
    struct counter *total;
    struct {
        struct counter *exit, *vmgexit;
    } by_reason[G_N_ELEMENTS(reasons)];
};

struct exits *exits_open(const char *sys, int cgroup, bool amd, GError **error)
{
    struct counter *total = counter_of_tracepoint(sys, cgroup, EXIT, nullptr, error);
    if (!total)
        return nullptr;
    struct exits *exits = g_new0(struct exits, 1);
    exits->total = total;
    for (size_t i = 0; amd && i < G_N_ELEMENTS(reasons); i++) {
        exits->by_reason[i].exit =
            counter_of_tracepoint(sys, cgroup, EXIT, reasons[i].exit, nullptr);
        if (reasons[i].vmgexit)
            exits->by_reason[i].vmgexit =
                counter_of_tracepoint(sys, cgroup, VMGEXIT, reasons[i].vmgexit, nullptr);
    }
    return exits;
}

void exits_sample(const struct exits *exits, GKeyFile *figures)
{
    /* A guest that never exits was not run by KVM. */
    if (counter_read(exits->total) == 0)
        return;
    uint64_t named = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++) {
        if (!exits->by_reason[i].exit)
            continue;
        uint64_t count = counter_read(exits->by_reason[i].exit);
        if (exits->by_reason[i].vmgexit)
            count += counter_read(exits->by_reason[i].vmgexit);
        figure_set_part(figures, "guest.exit_reasons", reasons[i].name, count, "tracepoint");
        named += count;
    }
    /* Read last, so that a running guest's total is never below the sum of its parts. */
    uint64_t total = counter_read(exits->total);
    figure_set(figures, "guest.exits", total, "tracepoint");
    if (named > 0)
        figure_set_part(figures, "guest.exit_reasons", "other", total - MIN(named, total),
                        "tracepoint");
}
