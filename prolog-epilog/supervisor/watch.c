/* The supervisor's loop. What parts send may come from a guest, and is trusted no further. */
#include "supervisor.h"

#include <glib-unix.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

constexpr int MAX_FACTS_OF_A_PART = 64;
constexpr int CONSOLE_TAIL = 2048;

struct watch {
    struct supervisor *supervisor;
    GKeyFile *facts;
    GString *console;
    struct part *serving; /* the part that said that tasks can run */
    guint deadline;
    bool ended;
    GError *error;
};

static struct watch watch;

static void save_facts()
{
    g_autofree char *text = g_key_file_to_data(watch.facts, nullptr, nullptr);
    job_write(watch.supervisor->job, JOB_FACTS, text, 0, nullptr);
}

static void note(const char *name, int64_t value)
{
    g_key_file_set_int64(watch.facts, "supervisor", name, value);
    save_facts();
}

/* Takes over `cause`. The first one stands. */
static void give_up(char *cause)
{
    g_autoptr(GString) text = g_string_new(cause);
    g_free(cause);
    if (watch.ended)
        return;
    watch.ended = true;
    if (*g_strstrip(watch.console->str))
        g_string_append_printf(text, "\nThe guest's console ended with:\n%s", watch.console->str);
    for (char *at = text->str; *at; at++)
        if (!g_ascii_isprint(*at) && *at != '\n')
            *at = ' ';
    fail(&watch.error, "%s", text->str);
    note("failed", 1);
}

static void take_facts(const struct part *part, const struct frame *frame)
{
    for (const char *field = nullptr; (field = field_next(frame, field));) {
        if (!g_regex_match_simple("^[a-z][a-z0-9_]{0,39}=[0-9]{1,19}$", field,
                                  G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0))
            continue;
        g_auto(GStrv) pair = g_strsplit(field, "=", 2);
        size_t count = 0;
        g_strfreev(g_key_file_get_keys(watch.facts, part->name, &count, nullptr));
        if (count < MAX_FACTS_OF_A_PART ||
            g_key_file_has_key(watch.facts, part->name, pair[0], nullptr))
            g_key_file_set_value(watch.facts, part->name, pair[0], pair[1]);
    }
    save_facts();
}

static gboolean on_deadline(void *)
{
    if (!watch.serving && watch.supervisor->meeting)
        give_up(
            g_strdup("the job's other nodes did not join in time; raise join_timeout in tee.conf"));
    else if (!watch.serving)
        give_up(g_strdup_printf("the guest did not start within %d seconds; check its firmware and "
                                "image, or raise boot_timeout in tee.conf",
                                (int)(watch.supervisor->deadline_ms / 1000)));
    return G_SOURCE_REMOVE;
}

static void take_frame(struct part *part, const struct frame *frame)
{
    struct supervisor *supervisor = watch.supervisor;
    if (frame->type == FRAME_FACTS) {
        take_facts(part, frame);
    } else if (frame->type == FRAME_FAILED) {
        give_up(g_strdup(frame->data));
    } else if (frame->type == FRAME_READY && !watch.serving) {
        watch.serving = part;
        note("ready_ms", monotonic_ms() - supervisor->started_ms);
    } else if (frame->type == FRAME_STOP && part->stopping) {
        watch.ended = true;
    } else if (frame->type == FRAME_FREEZE && supervisor->machine) {
        frame_send(supervisor->machine->link, FRAME_FREEZE, frame->data, frame->size);
    } else if (frame->type == FRAME_MEETING && supervisor->tell_others) {
        supervisor->meeting = frame->data[0];
        g_source_remove(watch.deadline);
        watch.deadline =
            g_timeout_add(supervisor->deadline_ms + (supervisor->meeting ? supervisor->join_ms : 0),
                          on_deadline, nullptr);
    }
}

static gboolean on_link(int fd, GIOCondition, void *data)
{
    struct buffer in = {};
    struct frame frame;
    bool open = buffer_fill(&in, fd);
    if (frame_take(&in, &frame) > 0)
        take_frame(data, &frame);
    buffer_free(&in);
    return open;
}

static gboolean on_console(int fd, GIOCondition, void *)
{
    char text[CONSOLE_TAIL];
    ssize_t got = read(fd, text, sizeof text);
    for (ssize_t i = 0; i < got; i++)
        if (text[i] != '\r' && text[i] != '\0')
            g_string_append_c(watch.console, text[i]);
    /* The trace after a panic would push its cause out. */
    const char *panic = strstr(watch.console->str, "Kernel panic");
    if (panic && strchr(panic, '\n'))
        g_string_truncate(watch.console, strchr(panic, '\n') + 1 - watch.console->str);
    if (watch.console->len > CONSOLE_TAIL)
        g_string_erase(watch.console, 0, (gssize)(watch.console->len - CONSOLE_TAIL));
    return got > 0;
}

static gboolean on_console_call(int fd, GIOCondition, void *data)
{
    int console = accept4(fd, nullptr, nullptr, SOCK_CLOEXEC);
    if (console >= 0)
        g_unix_fd_add_full(G_PRIORITY_HIGH, console, G_IO_IN | G_IO_HUP, on_console, data, nullptr);
    return G_SOURCE_REMOVE;
}

static void reap()
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < watch.supervisor->parts->len; i++) {
            const struct part *part = watch.supervisor->parts->pdata[i];
            if (part->pid == pid)
                give_up(g_strdup_printf("%s ended: %s", part->what,
                                        WIFSIGNALED(status) ? g_strsignal(WTERMSIG(status))
                                                            : "it exited"));
        }
    }
}

static gboolean on_signal(int fd, GIOCondition, void *)
{
    struct signalfd_siginfo info;
    if (!read_all(fd, &info, sizeof info) || info.ssi_signo == SIGCHLD)
        reap();
    else if (watch.serving)
        watch.serving->stopping = frame_send(watch.serving->link, FRAME_STOP, nullptr, 0);
    else
        watch.ended = true;
    return G_SOURCE_CONTINUE;
}

bool watch_parts(struct supervisor *supervisor, GError **error)
{
    g_autoptr(GKeyFile) facts = g_key_file_new();
    g_autoptr(GString) console = g_string_new("");
    watch = (struct watch){.supervisor = supervisor, .facts = facts, .console = console};
    note("started_us", g_get_real_time() - (monotonic_ms() - supervisor->started_ms) * 1000);

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    AUTO_CLOSE int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    g_unix_fd_add(signal_fd, G_IO_IN, on_signal, nullptr);
    for (size_t i = 0; i < supervisor->parts->len; i++) {
        struct part *part = supervisor->parts->pdata[i];
        g_unix_fd_add(part->link, G_IO_IN | G_IO_HUP, on_link, part);
    }
    if (supervisor->console >= 0)
        g_unix_fd_add(supervisor->console, G_IO_IN, on_console_call, nullptr);
    if (supervisor->deadline_ms > 0)
        watch.deadline = g_timeout_add(supervisor->deadline_ms, on_deadline, nullptr);

    while (!watch.ended)
        g_main_context_iteration(nullptr, TRUE);
    if (watch.error)
        g_propagate_error(error, watch.error);
    return !watch.error;
}
