#include "usage.h"

#include <dirent.h>
#include <string.h>

#include "figures.h"
#include "transfers.h"

#define V1_MEMORY "/cgroup/memory/"

static char *in_hierarchy(const char *memory, const char *controller)
{
    g_auto(GStrv) halves = g_strsplit(memory, V1_MEMORY, 2);
    return g_build_filename(halves[0], "cgroup", controller, halves[1], nullptr);
}

bool job_cgroups_find(struct job_cgroups *cgroups, char **own)
{
    *cgroups = (struct job_cgroups){};
    for (; own && *own; own++) {
        g_autofree char *job = g_path_get_dirname(*own);
        g_autofree char *stat = g_build_filename(job, "memory.stat", nullptr);
        if (!g_file_test(stat, G_FILE_TEST_EXISTS))
            continue;
        cgroups->unified = !strstr(job, V1_MEMORY);
        cgroups->cpu = cgroups->unified ? g_strdup(job) : in_hierarchy(job, "cpuacct");
        /* The one hierarchy of cgroup v1 in which slurmstepd is not in the step's cgroup. */
        cgroups->members = cgroups->unified ? g_strdup(job) : in_hierarchy(job, "freezer");
        cgroups->memory = g_steal_pointer(&job);
        return true;
    }
    return false;
}

void job_cgroups_clear(struct job_cgroups *cgroups)
{
    g_free(cgroups->memory);
    g_free(cgroups->cpu);
    g_free(cgroups->members);
}

GArray *members_of(const char *cgroup, const char *list)
{
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(long));
    g_autofree char *text = text_of(cgroup, list);
    char *next = text;
    for (long pid; text && (pid = strtol(next, &next, 10)) > 0;)
        g_array_append_val(pids, pid);
    return pids;
}

/* The cgroups under the job's, save those of Slurm's processes and ours. */
static GPtrArray *task_cgroups(const char *job)
{
    static const char *const others[] = {"tee", "step_extern", "slurm", nullptr};
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    for (guint next = 0; next <= found->len; next++) {
        const char *parent = next ? found->pdata[next - 1] : job;
        DIR *dir = opendir(parent);
        for (const struct dirent *entry; dir && (entry = readdir(dir));)
            if (entry->d_type == DT_DIR && entry->d_name[0] != '.' &&
                !g_strv_contains(others, entry->d_name))
                g_ptr_array_add(found, g_build_filename(parent, entry->d_name, nullptr));
        if (dir)
            closedir(dir);
    }
    return found;
}

static void sample_tasks(const struct job_cgroups *cgroups, const char *proc,
                         const struct tally *ended, GKeyFile *figures)
{
    struct transfers moved = {ended->used[USED_READ], ended->used[USED_WRITTEN]};
    uint64_t thread_count = 0;
    g_autoptr(GPtrArray) folders = task_cgroups(cgroups->members);
    for (guint i = 0; i < folders->len; i++) {
        const char *folder = folders->pdata[i];
        g_autoptr(GArray) threads =
            members_of(folder, cgroups->unified ? "cgroup.threads" : "tasks");
        thread_count += threads->len;
        g_autofree char *processes = g_build_filename(folder, "cgroup.procs", nullptr);
        transfers_add_members(&moved, proc, processes);
    }
    if (thread_count == 0)
        return;
    figure_raise(figures, "usage.threads", thread_count, "sampled");
    figure_raise(figures, "usage.read_bytes", moved.read, "proc");
    figure_raise(figures, "usage.written_bytes", moved.written, "proc");
}

/* A file of the job's cgroup, and the same of ours, which holds the collector and the profiler. */
typedef struct {
    char *whole, *ours;
} Account;

static Account account_read(const char *cgroup, const char *name)
{
    g_autofree char *ours = g_build_filename(cgroup, "tee", nullptr);
    char *whole = text_of(cgroup, name);
    return (Account){whole, text_of(ours, name)};
}

static void account_clear(Account *account)
{
    g_free(account->whole);
    g_free(account->ours);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Account, account_clear)

static bool jobs_share(const Account *account, const char *key, uint64_t *value)
{
    uint64_t ours;
    if (!number_in(account->whole, key, value))
        return false;
    if (number_in(account->ours, key, &ours))
        *value -= MIN(ours, *value);
    return true;
}

static void sample_cpu(const struct job_cgroups *cgroups, GKeyFile *figures)
{
    g_auto(Account) stat =
        account_read(cgroups->cpu, cgroups->unified ? "cpu.stat" : "cpuacct.usage");
    uint64_t cpu;
    if (jobs_share(&stat, cgroups->unified ? "usage_usec" : "", &cpu))
        figure_raise(figures, "usage.cpu_seconds", cgroups->unified ? cpu : cpu / 1000, "cgroup");
}

static void sample_memory(const struct job_cgroups *cgroups, GKeyFile *figures)
{
    static const struct {
        const char *anonymous, *mapped, *faults, *major;
    } versions[] = {{"total_rss", "total_mapped_file", "total_pgfault", "total_pgmajfault"},
                    {"anon", "file_mapped", "pgfault", "pgmajfault"}},
      *keys;
    keys = &versions[cgroups->unified];
    g_auto(Account) stat = account_read(cgroups->memory, "memory.stat");
    uint64_t anonymous, mapped, faults, major;
    /* The cgroup's own peak is no use: it includes every file that the job has read. */
    if (jobs_share(&stat, keys->anonymous, &anonymous) && jobs_share(&stat, keys->mapped, &mapped))
        figure_raise(figures, "usage.peak_memory_bytes", anonymous + mapped, "sampled");
    if (jobs_share(&stat, keys->faults, &faults) && jobs_share(&stat, keys->major, &major)) {
        figure_raise(figures, "usage.minor_faults", faults - MIN(major, faults), "cgroup");
        figure_raise(figures, "usage.major_faults", major, "cgroup");
    }
}

void usage_sample(const struct job_cgroups *cgroups, const char *proc, const struct tally *ended,
                  GKeyFile *figures)
{
    sample_cpu(cgroups, figures);
    sample_memory(cgroups, figures);
    sample_tasks(cgroups, proc, ended, figures);
}

bool usage_ran_out_of_memory(const struct job_cgroups *cgroups)
{
    /* Cgroup v1 counts a kill only in the victim's own cgroup, which is gone with its step. */
    uint64_t kills;
    return cgroups->unified && number_of(cgroups->memory, "memory.events", "oom_kill", &kills) &&
           kills > 0;
}
