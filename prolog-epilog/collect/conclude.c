#include "conclude.h"

#include <sys/wait.h>

#include "epc.h"
#include "figures.h"

/* A guest can report any number. Sums of two of these still fit an observation. */
constexpr uint64_t MAX_FACT = (uint64_t)1 << 58;

static bool fact(const struct run *run, const char *group, const char *key, uint64_t *value)
{
    *value = MIN(g_key_file_get_uint64(run->facts, group, key, nullptr), MAX_FACT);
    return g_key_file_has_key(run->facts, group, key, nullptr);
}

/* When the supervisor noted that, in Unix time, or 0. */
static int64_t moment_us(const struct run *run, const char *group, const char *key)
{
    uint64_t started_us, ms;
    bool known = fact(run, "supervisor", "started_us", &started_us) && fact(run, group, key, &ms);
    return known ? (int64_t)(started_us + MIN(ms, UINT32_MAX) * 1000) : 0;
}

static void add_boot(const struct run *run)
{
    static const struct {
        const char *phase, *group, *end;
    } phases[] = {
        {"libvirt", "hypervisor", "driver_ms"},
        {"launch", "hypervisor", "running_ms"},
        {"kernel", "guest", "agent_ms"}, /* with the firmware */
        {"agent", "supervisor", "ready_ms"},
    };
    uint64_t ready_ms, start_ms = 0, end_ms;
    if (!fact(run, "supervisor", "ready_ms", &ready_ms))
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(phases); i++) {
        if (!fact(run, phases[i].group, phases[i].end, &end_ms))
            continue;
        end_ms = CLAMP(end_ms, start_ms, ready_ms);
        figure_set_part(run->figures, "guest.boot_seconds", phases[i].phase,
                        (end_ms - start_ms) * 1000, "supervisor");
        start_ms = end_ms;
    }
}

static void add_agents_figures(const struct run *run)
{
    static const char *const copied[][2] = {
        {"usage.peak_memory_bytes", "peak_resident_bytes"},
        {"usage.threads", "peak_threads"},
        {"usage.major_faults", "major_faults"},
        {"usage.read_bytes", "read_bytes"},
        {"usage.written_bytes", "written_bytes"},
    };
    uint64_t first, second;
    for (size_t i = 0; i < G_N_ELEMENTS(copied); i++)
        if (fact(run, "guest", copied[i][1], &first))
            figure_set(run->figures, copied[i][0], first, "agent");
    if (fact(run, "guest", "user_us", &first) && fact(run, "guest", "system_us", &second))
        figure_set(run->figures, "usage.cpu_seconds", first + second, "agent");
    if (fact(run, "guest", "page_faults", &first) && fact(run, "guest", "major_faults", &second))
        figure_set(run->figures, "usage.minor_faults", first - MIN(second, first), "agent");
}

/* The collector may be late, or be killed. A count that missed the start or the end is no count. */
static void drop_partial_counts(const struct run *run)
{
    static const char *const counted[] = {"guest.exits", "guest.exit_reasons", "usage.syscalls",
                                          "enclave.epc_faults"};
    int64_t start_us =
        run->kind == GUEST ? moment_us(run, "hypervisor", "running_ms") : run->tally.first_start_us;
    int64_t since_us = g_key_file_get_int64(run->figures, NOTES, "counting_since_us", nullptr);
    int64_t until_us = g_key_file_get_int64(run->figures, NOTES, "counted_until_us", nullptr);
    if ((!start_us || since_us <= start_us) && until_us >= run->tally.last_exit_us)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(counted); i++)
        g_key_file_remove_group(run->figures, counted[i], nullptr);
}

/* These are exact for tasks that were waited for, where samples can miss the end. */
static void add_tally(const struct run *run)
{
    static const char *const used[USED_KINDS][2] = {
        [USED_CPU_US] = {"usage.cpu_seconds", "rusage"},
        [USED_MINOR_FAULTS] = {"usage.minor_faults", "rusage"},
        [USED_MAJOR_FAULTS] = {"usage.major_faults", "rusage"},
        [USED_READ] = {"usage.read_bytes", "proc"},
        [USED_WRITTEN] = {"usage.written_bytes", "proc"},
    };
    if (!run->tally.last_exit_us)
        return;
    for (size_t i = 0; i < USED_KINDS; i++)
        figure_raise(run->figures, used[i][0], run->tally.used[i], used[i][1]);
    figure_raise(run->figures, "usage.peak_memory_bytes", run->tally.peak_process_bytes, "rusage");
}

void conclude_figures(const struct run *run)
{
    /* A guest's first task waits for the boot. */
    int64_t ready_us = moment_us(run, "supervisor", "ready_ms");
    int64_t start_us = MAX(run->tally.first_start_us, ready_us);
    if (run->tally.admitted && run->tally.last_exit_us >= start_us &&
        (ready_us || run->kind != GUEST))
        figure_set(run->figures, "usage.run_seconds", run->tally.last_exit_us - start_us, "clock");
    drop_partial_counts(run);
    if (run->kind == GUEST) {
        add_boot(run);
        add_agents_figures(run);
    } else {
        add_tally(run);
    }
    if (run->kind == ENCLAVE)
        epc_bound(run->figures);
    uint64_t enclaves;
    if (fact(run, "container", "enclaves", &enclaves))
        figure_set(run->figures, "enclave.created", enclaves, "supervisor");
    if (fact(run, "container", "debug_enclaves", &enclaves))
        figure_set(run->figures, "enclave.debug", enclaves, "supervisor");
}

const char *conclude_outcome(const struct run *run)
{
    const struct tally *tally = &run->tally;
    uint64_t kills;
    if ((run->unsupervised && !moment_us(run, "supervisor", "ready_ms")) ||
        (tally->first_start_us && !tally->admitted))
        return "refused";
    if (!tally->last_exit_us)
        return "unknown";
    if (g_key_file_get_boolean(run->figures, NOTES, "out_of_memory", nullptr) ||
        (fact(run, "guest", "oom_kills", &kills) && kills > 0))
        return "out_of_memory";
    if (WIFSIGNALED(tally->status) || tally->interrupted)
        return "killed";
    return tally->status || run->slurm_status || run->unsupervised ? "failed" : "completed";
}
