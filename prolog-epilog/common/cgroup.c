#include "cgroup.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"

/* Freeing a large encrypted guest takes the kernel a long time. */
constexpr int64_t REMOVAL_MS = 120 * 1000;
constexpr int RETRY_US = 2000;

/* How much of `path` is the job's cgroup, or 0. From Slurm 25.11 it is not named by the job's id.
 */
static size_t job_part(const char *path, const char *job_id)
{
    const char *step = strstr(path, "/step_extern");
    g_autofree char *job = g_strconcat("/job_", job_id, nullptr);
    return step ? (size_t)(step - path) : g_str_has_suffix(path, job) ? strlen(path) : 0;
}

char **cgroup_folders(const char *root, const char *membership, const char *job_id, GError **error)
{
    g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
    g_auto(GStrv) lines = g_strsplit(membership, "\n", -1);
    bool has_memory = false;
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) columns = g_strsplit(*line, ":", 3);
        size_t length = g_strv_length(columns) == 3 ? job_part(columns[2], job_id) : 0;
        if (length == 0)
            continue;
        columns[2][length] = '\0';
        g_autofree char *folder =
            g_build_filename(root, "sys/fs/cgroup", columns[1], columns[2], "tee", nullptr);
        g_strv_builder_add(folders, folder);
        has_memory |= !*columns[1] || strcmp(columns[1], "memory") == 0;
    }
    if (has_memory)
        return g_strv_builder_end(folders);
    fail(error, "the job has no memory cgroup; set TaskPlugin=task/cgroup in slurm.conf and "
                "ConstrainRAMSpace=yes in cgroup.conf");
    return nullptr;
}

static bool write_setting(const char *folder, const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(folder, name, nullptr);
    return write_text(path, text);
}

/* A new cpuset of cgroup v1 is empty, and takes no process. */
static void inherit(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, "..", name, nullptr);
    g_autofree char *text = nullptr;
    if (g_file_get_contents(path, &text, nullptr, nullptr))
        write_setting(folder, name, text);
}

bool cgroup_enter(char **folders, GError **error)
{
    for (char **folder = folders; *folder; folder++) {
        if (mkdir(*folder, 0755) && errno != EEXIST)
            return fail_errno(error, "can't make the cgroup %s", *folder);
        inherit(*folder, "cpuset.cpus");
        inherit(*folder, "cpuset.mems");
        if (!write_setting(*folder, "cgroup.procs", "0"))
            return fail_errno(error, "can't enter the cgroup %s", *folder);
    }
    return true;
}

static void signal_members(const char *folder, int number)
{
    g_autofree char *path = g_build_filename(folder, "cgroup.procs", nullptr);
    g_autofree char *text = nullptr;
    if (!g_file_get_contents(path, &text, nullptr, nullptr))
        return;
    char *next = text;
    for (long pid; (pid = strtol(next, &next, 10)) > 0;)
        kill((pid_t)pid, number);
}

bool cgroup_remove(char **folders, GError **error)
{
    int64_t deadline = monotonic_ms() + REMOVAL_MS;
    for (char **folder = folders; *folder; folder++) {
        while (rmdir(*folder) && errno != ENOENT) {
            if (errno != EBUSY || monotonic_ms() > deadline)
                return fail_errno(error, "can't remove the cgroup %s", *folder);
            signal_members(*folder, SIGKILL);
            g_usleep(RETRY_US);
        }
        /* Slurm could not remove the job's own cgroup while ours was in it. */
        g_autofree char *job = g_path_get_dirname(*folder);
        rmdir(job);
    }
    return true;
}
