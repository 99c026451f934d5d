/* Hands the container to each task, and counts their enclaves. */
#include "keeper.h"

#include <glib-unix.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "guest/channel/scope.h"

#define NO_ENCLAVE                                                                                 \
    "the job never created an enclave, so none of it was protected; only programs that were "      \
    "built for SCONE or Gramine enter one"

struct launcher {
    struct buffer in;
    bool running;
    uint32_t step;
};

static struct {
    const struct keeper *keeper;
    struct container container;
    size_t running;
    GHashTable *awaited;               /* by step, how many of its tasks have yet to call */
    uint64_t enclaves, debug_enclaves; /* the first includes the second */
    bool ended;
    GError *error;
} state;

static void report_enclaves()
{
    struct buffer facts = {};
    field_put(&facts, "debug_enclaves", "%" PRIu64, state.debug_enclaves);
    field_put(&facts, "enclaves", "%" PRIu64, state.enclaves);
    frame_send(state.keeper->link, FRAME_FACTS, facts.data, buffer_size(&facts));
    buffer_free(&facts);
}

static void send_failure(int fd, const char *cause)
{
    g_autofree char *text = g_strndup(cause, MAX_FACTS - 1);
    frame_send(fd, FRAME_FAILED, text, strlen(text) + 1);
}

static void count_in(struct launcher *launcher, const char *step, const char *tasks)
{
    launcher->step = g_ascii_strtoull(step, nullptr, 10);
    launcher->running = true;
    state.running++;
    void *key = GUINT_TO_POINTER(launcher->step);
    size_t awaited = GPOINTER_TO_SIZE(g_hash_table_lookup(state.awaited, key));
    if (awaited == 0)
        awaited = g_ascii_strtoull(tasks, nullptr, 10);
    if (awaited > 1)
        g_hash_table_insert(state.awaited, key, GSIZE_TO_POINTER(awaited - 1));
    else
        g_hash_table_remove(state.awaited, key);
}

static void admit(int fd, struct launcher *launcher, const struct frame *request)
{
    struct container *container = &state.container;
    const char *step = field_get(request, "step", nullptr);
    const char *tasks = field_get(request, "tasks", nullptr);
    if (!step || !tasks || launcher->running)
        return;
    if (buffer_size(&container->description) == 0 && !state.error &&
        start_container(state.keeper, request, container, &state.error)) {
        report_enclaves();
        frame_send(state.keeper->link, FRAME_READY, nullptr, 0);
    }
    /* On the host, the supervisor writes the cause down for every task. */
    state.ended = state.error && state.keeper->link >= 0;
    if (state.error) {
        if (!state.ended && send_fds(fd, nullptr, 0))
            send_failure(fd, state.error->message);
        return;
    }
    count_in(launcher, step, tasks);
    if (send_fds(fd, container->namespaces, NAMESPACES))
        frame_send(fd, FRAME_SETUP, container->description.data,
                   buffer_size(&container->description));
}

static void count_out(struct launcher *launcher)
{
    state.running -= launcher->running;
    launcher->running = false;
}

/* A job without a script of its own is judged whenever none of its tasks is left. */
static void judge(int fd, struct launcher *launcher)
{
    count_out(launcher);
    bool is_last = is_whole_job(launcher->step) ||
                   (state.running == 0 &&
                    !g_hash_table_contains(state.awaited, GUINT_TO_POINTER(launcher->step)));
    if (is_last && state.enclaves == 0 && !job_is_emulated(state.keeper->job))
        send_failure(fd, NO_ENCLAVE);
    else
        frame_send(fd, FRAME_STOP, nullptr, 0);
}

static gboolean on_launcher(int fd, GIOCondition, void *data)
{
    struct launcher *launcher = data;
    struct frame frame;
    bool open = buffer_fill(&launcher->in, fd);
    int taken;
    while ((taken = frame_take(&launcher->in, &frame)) > 0) {
        if (frame.type == FRAME_SETUP) {
            admit(fd, launcher, &frame);
        } else if (frame.type == FRAME_STOP) {
            judge(fd, launcher);
        } else if (frame.type == FRAME_FACTS) {
            state.enclaves++;
            state.debug_enclaves += !field_get(&frame, "production", nullptr);
            report_enclaves();
        }
    }
    if (open && taken == 0)
        return G_SOURCE_CONTINUE;
    count_out(launcher);
    buffer_free(&launcher->in);
    g_free(launcher);
    close(fd);
    return G_SOURCE_REMOVE;
}

static gboolean on_call(int listener, GIOCondition, void *)
{
    int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (fd >= 0)
        g_unix_fd_add(fd, G_IO_IN | G_IO_HUP, on_launcher, g_new0(struct launcher, 1));
    return G_SOURCE_CONTINUE;
}

static gboolean on_stop(int link, GIOCondition, void *)
{
    frame_send(link, FRAME_STOP, nullptr, 0);
    state.ended = true;
    return G_SOURCE_REMOVE;
}

bool keep_container(const struct keeper *keeper, GError **error)
{
    state.keeper = keeper;
    state.awaited = g_hash_table_new(nullptr, nullptr);
    g_unix_fd_add(keeper->listener, G_IO_IN, on_call, nullptr);
    if (keeper->link >= 0)
        g_unix_fd_add_full(G_PRIORITY_LOW, keeper->link, G_IO_IN | G_IO_HUP, on_stop, nullptr,
                           nullptr);
    while (!state.ended)
        g_main_context_iteration(nullptr, TRUE);
    if (state.error)
        g_propagate_error(error, state.error);
    return !state.error;
}
