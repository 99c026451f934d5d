/* What the agent needs to make the guest look like this node. It runs as the job's user. */
#include "sev.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "domain.h"
#include "guest/channel/environment.h"
#include "guest/channel/scope.h"

constexpr int MAX_TMP_ENTRIES = 4096;

static char *content_of(const char *path)
{
    char *text = nullptr;
    return g_file_get_contents(path, &text, nullptr, nullptr) ? text : g_strdup("");
}

/* The guest can't reach sssd or nscd, so the job's user and groups go into its files. */
static void put_accounts(struct buffer *out)
{
    g_autofree char *users = content_of("/etc/passwd");
    const struct passwd *user = getpwuid(getuid());
    if (!user)
        return;
    g_autofree char *name = g_strdup(user->pw_name);
    g_autofree char *entry =
        g_strdup_printf("%s:x:%u:%u:%s:%s:%s\n", name, user->pw_uid, user->pw_gid, user->pw_gecos,
                        user->pw_dir, user->pw_shell);
    field_put(out, "file", "/etc/passwd\n%s%s", strstr(users, entry) ? "" : entry, users);

    g_autofree char *local = content_of("/etc/group");
    g_autoptr(GString) groups = g_string_new(local);
    int count = getgroups(0, nullptr);
    g_autofree gid_t *ids = g_new(gid_t, count + 1);
    ids[0] = getgid();
    count = getgroups(count, ids + 1);
    for (int i = 0; i <= count; i++) {
        const struct group *group = getgrgid(ids[i]);
        g_autofree char *start = group ? g_strdup_printf("\n%s:", group->gr_name) : nullptr;
        if (!group || strstr(groups->str, start) || g_str_has_prefix(groups->str, start + 1))
            continue;
        g_autofree char *members = g_strjoinv(",", group->gr_mem);
        g_string_append_printf(groups, "%s:x:%u:%s\n", group->gr_name, ids[i],
                               *members || i == 0 ? members : name);
    }
    field_put(out, "file", "/etc/group\n%s", groups->str);
}

void put_hosts(const struct job *job, const char *lines, struct buffer *out)
{
    g_autofree char *hosts = content_of("/etc/hosts");
    g_autofree char *own = guest_address(job);
    /* So that a program which listens on the node's name can be reached by it. */
    field_put(out, "file", "/etc/hosts\n%s%s %s\n%s", lines,
              job_flag(job, "guest", "network") ? own : "127.0.0.1", g_get_host_name(), hosts);
}

static void put_network(const struct job *job, struct buffer *out)
{
    if (has_peers(job))
        field_put(out, "mesh", "%d", MESH_PORT);
    else
        put_hosts(job, "", out);
    if (!job_flag(job, "guest", "network"))
        return;
    g_autofree char *address = guest_address(job);
    field_put(out, "address", "%s", address);
    field_put(out, "gateway", GUEST_GATEWAY);
    g_autofree char *resolver = content_of("/etc/resolv.conf");
    g_autoptr(GRegex) local =
        g_regex_new("^nameserver\\s+(127\\.\\S+|::1)", G_REGEX_MULTILINE | G_REGEX_RAW, 0, nullptr);
    g_autofree char *reachable = g_regex_replace_literal(
        local, resolver, -1, 0, "nameserver " GUEST_NAME_SERVER, 0, nullptr);
    field_put(out, "file", "/etc/resolv.conf\n%s", reachable);
}

static void put_settings(struct buffer *out)
{
    static const char *const settings[] = {
        "/proc/sys/fs/nr_open",
        "/proc/sys/kernel/hostname",
        "/proc/sys/kernel/yama/ptrace_scope",
        "/proc/sys/net/ipv4/ping_group_range",
        "/proc/sys/vm/max_map_count",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        g_autofree char *value = content_of(settings[i]);
        field_put(out, "setting", "%s\n%s", settings[i], value);
    }
}

char *shared_tmp(const struct job *job)
{
    AUTO_FREE char *folder = realpath(job_text(job, "job", "folder"), nullptr);
    if (!folder || !is_within(folder, "/tmp"))
        return g_strdup("");
    const char *slash = strchr(folder + 1, '/');
    return g_strndup(folder, slash ? strchrnul(slash + 1, '/') - folder : (long)strlen(folder));
}

/* The user's own entries come first, so that other users can't crowd them out. */
static void put_tmp_entries(struct buffer *out)
{
    g_autoptr(GDir) tmp = g_dir_open("/tmp", 0, nullptr);
    size_t count = 0;
    for (int own = 1; tmp && own >= 0; own--) {
        g_dir_rewind(tmp);
        for (const char *name; count < MAX_TMP_ENTRIES && (name = g_dir_read_name(tmp));) {
            g_autofree char *path = g_build_filename("/tmp", name, nullptr);
            struct stat file;
            if (lstat(path, &file) || (file.st_uid == getuid()) != own || stat(path, &file) ||
                !(S_ISDIR(file.st_mode) ? access(path, X_OK) == 0
                                        : S_ISREG(file.st_mode) && access(path, R_OK) == 0))
                continue;
            field_put(out, own ? "tmp_own" : "tmp_other", "%s", name);
            count++;
        }
    }
}

bool describe_job(const struct job *job, struct buffer *out, GError **error)
{
    field_put(out, "protection", "%s", job_protection(job));
    field_put(out, "uid", "%u", getuid());
    field_put(out, "memory_mib", "%" PRIu64, plan.memory.job_mib);
    field_put(out, "slurm_bin", SLURM_BINDIR);
    if (job_number(job, "allocation", "scratch_mib") > 0)
        field_put(out, "scratch", "1");
    for (size_t i = 0; i < plan.layout->cpus->len; i++)
        field_put(out, "cpu", "%u", g_array_index(plan.layout->cpus, unsigned, i));
    put_accounts(out);
    put_network(job, out);
    put_settings(out);
    g_autofree char *shared = shared_tmp(job);
    field_put(out, "tmp_shared", "%s", shared);
    put_tmp_entries(out);
    return buffer_size(out) <= MAX_REQUEST ||
           fail(error, "this node's /etc/passwd, /etc/group and /etc/hosts exceed 8 MiB together");
}
