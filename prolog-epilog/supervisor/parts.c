/* Starting a part, and what a part can call. */
#include "supervisor.h"

#include <grp.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "guest/channel/scope.h"

static void close_all_but(int link, const int *fds)
{
    int highest = link;
    for (const int *fd = fds; *fd >= 0; fd++)
        highest = MAX(highest, *fd);
    close_range(highest + 1, ~0U, 0);
    for (int candidate = STDERR_FILENO + 1; candidate < highest; candidate++) {
        const int *fd = fds;
        while (*fd >= 0 && *fd != candidate)
            fd++;
        if (*fd < 0 && candidate != link)
            close(candidate);
    }
}

[[noreturn]] static void run_part(const struct part_context *context, const char *name,
                                  part_body *body)
{
    close_all_but(context->link, context->fds);
    g_autofree char *title = g_strconcat("tee-", name, nullptr);
    prctl(PR_SET_NAME, title);
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    g_autoptr(GError) error = nullptr;
    if (!body(context, &error)) {
        g_autofree char *text = g_strndup(error->message, MAX_FACTS - 1);
        frame_send(context->link, FRAME_FAILED, text, strlen(text) + 1);
    }
    /* A part whose peer has gone leaves it to the one that knows why. */
    for (;;)
        pause();
}

bool start_part(struct supervisor *supervisor, const char *name, const char *what, part_body *body,
                const int *fds, GError **error)
{
    int ends[2];
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
    if (pid < 0)
        return fail_errno(error, "can't start %s", what);
    if (pid == 0)
        run_part(&(struct part_context){supervisor, supervisor->job, ends[1], fds}, name, body);
    close(ends[1]);
    struct part part = {.name = name, .what = what, .pid = pid, .link = ends[0]};
    g_ptr_array_add(supervisor->parts, g_memdup2(&part, sizeof part));
    return true;
}

bool is_called_off(int milliseconds)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return sigtimedwait(&stop, nullptr, &limit) > 0;
}

bool become_user(const struct job *job, GError **error)
{
    g_auto(GStrv) listed =
        g_key_file_get_string_list(job->record, "job", "groups", nullptr, nullptr);
    size_t count = listed ? g_strv_length(listed) : 0;
    g_autofree gid_t *groups = g_new0(gid_t, count + 1);
    for (size_t i = 0; i < count; i++)
        groups[i] = g_ascii_strtoull(listed[i], nullptr, 10);
    if (setgroups(count, groups) || setgid(job_number(job, "job", "gid")) ||
        setuid(job_number(job, "job", "uid")) || prctl(PR_SET_DUMPABLE, 0))
        return fail_errno(error, "can't become the job's user");
    return true;
}

void report_fact(const struct part_context *context, const char *name, uint64_t value)
{
    struct buffer fact = {};
    field_put(&fact, name, "%" PRIu64, value);
    frame_send(context->link, FRAME_FACTS, fact.data, buffer_size(&fact));
    buffer_free(&fact);
}

void report_meeting(const struct part_context *context, bool meeting)
{
    frame_send(context->link, FRAME_MEETING, &(uint8_t){meeting}, sizeof(uint8_t));
}

void report_time(const struct part_context *context, const char *name)
{
    report_fact(context, name, monotonic_ms() - context->supervisor->started_ms);
}
