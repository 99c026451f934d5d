#include "profiler.h"

#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>

#include "figures.h"
#include "guest/channel/io.h"
#include "guest/channel/scope.h"

#define SOURCE "referenced_bits"
constexpr int MAX_OUTPUT = 4096;
constexpr int MAX_SIZES = 64;
constexpr int PATIENCE_MS = 2000;
constexpr double MAX_OVERHEAD_SECONDS = 1e9;

struct identity {
    uid_t uid;
    gid_t gid;
};

static void take_identity(void *data)
{
    const struct identity *user = data;
    if (setgroups(0, nullptr) || setgid(user->gid) || setuid(user->uid) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        _exit(1);
}

bool profiler_start(struct profiler *profiler, const struct job *job, const char *cgroup,
                    GError **error)
{
    struct identity user = {job_number(job, "job", "uid"), job_number(job, "job", "gid")};
    g_autofree char *watch = g_strconcat("--watch=", cgroup, nullptr);
    char *argv[] = {TEE_BINDIR "/stee", "profile", watch, nullptr};
    return g_spawn_async_with_pipes("/", argv, (char *[]){nullptr}, G_SPAWN_DO_NOT_REAP_CHILD,
                                    take_identity, &user, nullptr, &profiler->input,
                                    &profiler->output, nullptr, error);
}

void profiler_finish(struct profiler *profiler, GKeyFile *figures)
{
    close(profiler->input);
    AUTO_CLOSE int output = profiler->output;
    char printed[MAX_OUTPUT + 1] = "";
    int64_t deadline = monotonic_ms() + PATIENCE_MS;
    for (size_t size = 0; size < MAX_OUTPUT;) {
        int left = (int)MAX(deadline - monotonic_ms(), 0);
        if (poll(&(struct pollfd){.fd = output, .events = POLLIN}, 1, left) <= 0)
            return;
        ssize_t got = read(output, printed + size, MAX_OUTPUT - size);
        if (got <= 0) {
            profiler_parse(printed, figures);
            return;
        }
        size += got;
    }
}

static bool is_count(const char *text, uint64_t *value)
{
    return text && g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, value, nullptr);
}

void profiler_parse(const char *printed, GKeyFile *figures)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autoptr(GError) absent = nullptr;
    if (!g_key_file_load_from_data(file, printed, (gsize)-1, 0, nullptr))
        return;
    double overhead = g_key_file_get_double(file, "profile", "overhead_seconds", &absent);
    if (!absent && overhead >= 0 && overhead < MAX_OVERHEAD_SECONDS)
        figure_set(figures, "profile.overhead_seconds", (uint64_t)(overhead * 1e6), SOURCE);

    g_auto(GStrv) sizes = g_key_file_get_keys(file, "page_loads", nullptr, nullptr);
    for (size_t i = 0; sizes && sizes[i] && i < MAX_SIZES; i++) {
        g_autofree char *count = g_key_file_get_value(file, "page_loads", sizes[i], nullptr);
        uint64_t bytes, loads;
        if (!is_count(sizes[i], &bytes) || !is_count(count, &loads))
            continue;
        g_autofree char *size = g_strdup_printf("%" G_GUINT64_FORMAT, bytes);
        figure_set_part(figures, "profile.page_loads", size, loads, SOURCE);
    }
}
