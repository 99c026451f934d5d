#include "runner.h"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "scope.h"

constexpr int STDIO = 3;
/* How long output may stay open after the process, as for the tee of `exec > >(tee log)`. */
constexpr int LINGER_MS = 1000;
constexpr ssize_t MAX_PIPE_CONTENT = 1024 * 1024;

struct session {
    uint32_t id;
    pid_t pid; /* 0 once it has ended */
    int status;
    bool terminal;
    int fds[STREAMS];
    size_t credit[STREAMS];         /* of an output */
    struct buffer waiting[STREAMS]; /* of an input */
    bool ended[STREAMS];
    int64_t linger_until;
    ssize_t leftover; /* what we still take from a writer that outstays the process */
};

struct runner {
    const struct runner_ops *ops;
    struct buffer out;
    struct session *sessions;
    size_t count;
    bool misled; /* by a frame that breaks the protocol */
};

static void close_stream(struct session *session, int stream)
{
    if (session->fds[stream] >= 0)
        close(steal_fd(&session->fds[stream]));
}

/* Fills `ours` and `theirs` with the two ends of each stream. */
static bool open_streams(const struct exec_head *head, int ours[STREAMS], int theirs[STREAMS])
{
    if (head->flags & EXEC_TERMINAL) {
        if (openpty(&ours[0], &theirs[0], nullptr, &head->modes, &head->window))
            return false;
        ours[1] = dup(ours[0]);
        theirs[1] = dup(theirs[0]);
    }
    int ends[2];
    if (head->pmi_fd >= STDIO) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
            return false;
        set_nonblocking(ends[0]);
        ours[FRAME_PMI_OUT] = ends[0];
        ours[FRAME_PMI_IN] = dup(ends[0]);
        theirs[FRAME_PMI_OUT] = ends[1];
    }
    for (int stream = 0; stream < STDIO; stream++) {
        if (stream == STDERR_FILENO && (head->flags & EXEC_JOINED_STDERR)) {
            theirs[stream] = dup(theirs[STDOUT_FILENO]);
        } else if (theirs[stream] < 0 && pipe(ends) == 0) {
            ours[stream] = ends[stream == STDIN_FILENO];
            theirs[stream] = ends[stream != STDIN_FILENO];
        }
        if (theirs[stream] < 0)
            return false;
        if (ours[stream] >= 0)
            set_nonblocking(ours[stream]);
    }
    /* Fewer switches between the writer and us. On the host it would use up the user's quota. */
    if (geteuid() == 0)
        fcntl(ours[STDOUT_FILENO], F_SETPIPE_SZ, MAX_PIPE_CONTENT);
    return true;
}

[[noreturn]] static void run_child(const struct runner *runner, const struct session *session,
                                   struct exec_request *request, const int theirs[STREAMS])
{
    for (int stream = 0; stream < STDIO; stream++)
        dup2(theirs[stream], stream);
    int pmi = dup2(theirs[FRAME_PMI_OUT], STDIO);
    close_range(pmi < 0 ? STDIO : STDIO + 1, ~0U, 0);
    if (pmi >= 0 && dup2(pmi, (int)request->head.pmi_fd) != pmi)
        close(pmi);
    setsid();
    if (session->terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    umask(request->head.umask);
    runner->ops->become(session->id, request);
    _exit(1);
}

static void send_notice(struct runner *runner, struct session *session, struct buffer *notice)
{
    if (buffer_size(notice) > 0 && session->terminal)
        buffer_append(notice, "\r", 1);
    if (buffer_size(notice) > 0)
        frame_put(&runner->out, FRAME_STDERR, session->id, notice->data, buffer_size(notice));
    /* The relay gives credit back for these bytes too. A last notice may overdraw it. */
    session->credit[FRAME_STDERR] -= buffer_size(notice);
    buffer_free(notice);
}

static void start_session(struct runner *runner, uint32_t id, struct exec_request *request)
{
    runner->sessions =
        or_abort(reallocarray(runner->sessions, runner->count + 1, sizeof *runner->sessions));
    struct session *session = &runner->sessions[runner->count++];
    *session = (struct session){.id = id,
                                .terminal = request->head.flags & EXEC_TERMINAL,
                                .fds = {-1, -1, -1, -1, -1},
                                .credit = {0, STREAM_WINDOW, STREAM_WINDOW, STREAM_WINDOW, 0},
                                .leftover = MAX_PIPE_CONTENT};
    struct buffer notice = {};
    if (runner->ops->prepare)
        runner->ops->prepare(id, request, &notice);

    int theirs[STREAMS] = {-1, -1, -1, -1, -1};
    session->pid = open_streams(&request->head, session->fds, theirs) ? fork() : -1;
    if (session->pid == 0)
        run_child(runner, session, request, theirs);
    if (session->pid < 0) {
        char text[128];
        buffer_append(&notice, text, snprintf(text, sizeof text, "tee: can't start: %m\n"));
        session->pid = 0;
        session->status = W_EXITCODE(1, 0);
    }
    for (int stream = 0; stream < STREAMS; stream++)
        scope_close(&theirs[stream]);
    send_notice(runner, session, &notice);
}

static void free_session(struct session *session)
{
    for (int stream = 0; stream < STREAMS; stream++) {
        close_stream(session, stream);
        buffer_free(&session->waiting[stream]);
    }
}

static void finish_session(struct runner *runner, struct session *session)
{
    struct buffer notice = {};
    if (runner->ops->finish)
        runner->ops->finish(session->id, &session->status, &notice, &runner->out);
    send_notice(runner, session, &notice);
    frame_put(&runner->out, FRAME_EXIT, session->id, &session->status, sizeof(int32_t));
    free_session(session);
    *session = runner->sessions[--runner->count];
}

static void send_signal(const struct runner *runner, const struct session *session, int number,
                        bool to_others)
{
    if (to_others && runner->ops->signal_others)
        runner->ops->signal_others(session->id, session->pid, number);
    else if (!to_others && session->pid > 0)
        kill(session->pid, number);
}

static bool take_credit(struct session *session, const struct frame *frame)
{
    struct credit credit;
    memcpy(&credit, frame->data, sizeof credit);
    if (credit.stream >= STREAMS || is_input(credit.stream))
        return false;
    if (credit.bytes == 0)
        close_stream(session, (int)credit.stream);
    session->credit[credit.stream] += credit.bytes;
    return session->credit[credit.stream] <= STREAM_WINDOW;
}

static bool steer_session(struct runner *runner, struct session *session, const struct frame *frame)
{
    struct signal_request request;
    switch (frame->type) {
    case FRAME_STDIN:
    case FRAME_PMI_IN:
        session->ended[frame->type] |= frame->size == 0;
        buffer_append(&session->waiting[frame->type], frame->data, frame->size);
        return buffer_size(&session->waiting[frame->type]) <= STREAM_WINDOW;
    case FRAME_CREDIT:
        return take_credit(session, frame);
    case FRAME_SIGNAL:
        memcpy(&request, frame->data, sizeof request);
        send_signal(runner, session, (int)request.number, request.to_others);
        return true;
    case FRAME_RESIZE:
        ioctl(session->fds[STDOUT_FILENO], TIOCSWINSZ, frame->data);
        return true;
    case FRAME_FREEZE:
        if (runner->ops->freeze)
            runner->ops->freeze(session->id, frame->data[0]);
        return true;
    case FRAME_CLOSE:
        send_signal(runner, session, SIGKILL, false);
        close_stream(session, STDOUT_FILENO);
        close_stream(session, STDERR_FILENO);
        return true;
    default:
        return false;
    }
}

static bool take_frame(struct runner *runner, const struct frame *frame)
{
    if (frame->session == 0) {
        if (runner->ops->control)
            runner->ops->control(frame, &runner->out);
        return runner->ops->control != nullptr;
    }
    for (size_t i = 0; i < runner->count; i++)
        if (runner->sessions[i].id == frame->session)
            return steer_session(runner, &runner->sessions[i], frame);
    if (frame->type != FRAME_EXEC)
        return true; /* its process has just ended */
    AUTO_FREE struct exec_request *request = exec_decode(frame);
    /* The router counts a session out a little before we do. */
    if (!request || runner->count >= (size_t)2 * MAX_SESSIONS)
        return false;
    start_session(runner, frame->session, request);
    return true;
}

static void move_input(struct runner *runner, struct session *session, int stream)
{
    struct buffer *waiting = &session->waiting[stream];
    size_t before = buffer_size(waiting);
    if (session->fds[stream] < 0)
        return;
    bool open = buffer_flush(waiting, session->fds[stream]);
    struct credit credit = {stream, before - buffer_size(waiting)};
    if (credit.bytes > 0)
        frame_put(&runner->out, FRAME_CREDIT, session->id, &credit, sizeof credit);
    if (!open || (session->ended[stream] && buffer_size(waiting) == 0))
        close_stream(session, stream);
}

static ssize_t send_output(struct runner *runner, struct session *session, int stream, size_t most)
{
    int fd = session->fds[stream];
    size_t sent = runner->ops->send_bulk
                      ? runner->ops->send_bulk(session->id, stream, fd, most, &runner->out)
                      : 0;
    if (sent > 0)
        return (ssize_t)sent;
    ssize_t got = read(fd, frame_reserve(&runner->out, most), most);
    if (got > 0)
        frame_commit(&runner->out, stream, session->id, got);
    return got;
}

static void move_output(struct runner *runner, struct session *session, int stream, bool overdue)
{
    size_t most = session->credit[stream] < MAX_CHUNK ? session->credit[stream] : MAX_CHUNK;
    if (session->fds[stream] < 0 || most == 0)
        return;
    ssize_t got = send_output(runner, session, stream, most);
    if (got > 0) {
        session->credit[stream] -= got;
        session->leftover -= overdue ? got : 0;
    }
    if (got == 0 || (got < 0 && (overdue || errno != EAGAIN)) || session->leftover < 0)
        close_stream(session, stream);
}

static void reap(struct runner *runner, int child_signals)
{
    struct signalfd_siginfo info;
    while (read(child_signals, &info, sizeof info) > 0) {
    }
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        size_t i = 0;
        while (i < runner->count && runner->sessions[i].pid != pid)
            i++;
        if (i < runner->count) {
            runner->sessions[i].pid = 0;
            runner->sessions[i].status = status;
            runner->sessions[i].linger_until = monotonic_ms() + LINGER_MS;
        } else if (runner->ops->reaped) {
            runner->ops->reaped(pid);
        }
    }
}

/* Fills in what to wait for, and shortens `timeout` for a session that is lingering. */
static void watch_session(const struct session *session, struct pollfd *fds, int *timeout)
{
    for (int stream = 0; stream < STREAMS; stream++) {
        bool can_move = session->credit[stream] || buffer_size(&session->waiting[stream]);
        fds[stream] = (struct pollfd){can_move ? session->fds[stream] : -1,
                                      is_input(stream) ? POLLOUT : POLLIN, 0};
        if (session->pid > 0 || fds[stream].fd < 0 || is_input(stream))
            continue;
        int64_t left = session->linger_until - monotonic_ms();
        if (*timeout < 0 || left < *timeout)
            *timeout = left > 0 ? (int)left : 0;
    }
}

static void serve_session(struct runner *runner, struct session *session, const struct pollfd *fds)
{
    bool overdue = session->pid == 0 && monotonic_ms() >= session->linger_until;
    for (int stream = 0; stream < STREAMS; stream++)
        if (!is_input(stream) && (fds[stream].revents || overdue))
            move_output(runner, session, stream, overdue);
}

static bool step(struct runner *runner, int port, struct buffer *in, int child_signals)
{
    struct frame frame;
    int taken;
    while ((taken = frame_take(in, &frame)) > 0 && take_frame(runner, &frame)) {
    }
    runner->misled = taken != 0;
    for (size_t i = runner->count; i-- > 0;) {
        struct session *session = &runner->sessions[i];
        move_input(runner, session, FRAME_STDIN);
        move_input(runner, session, FRAME_PMI_IN);
        if (session->pid == 0 && session->fds[1] < 0 && session->fds[2] < 0)
            finish_session(runner, session);
    }
    if (runner->misled || !buffer_flush(&runner->out, port))
        return false;

    enum { PORT, CHILDREN, SESSIONS };
    size_t fd_count = SESSIONS + STREAMS * runner->count;
    AUTO_FREE struct pollfd *fds = or_abort(calloc(fd_count, sizeof *fds));
    fds[PORT] = (struct pollfd){port, buffer_size(&runner->out) ? POLLIN | POLLOUT : POLLIN, 0};
    fds[CHILDREN] = (struct pollfd){child_signals, POLLIN, 0};
    int timeout = -1;
    for (size_t i = 0; i < runner->count; i++)
        watch_session(&runner->sessions[i], &fds[SESSIONS + STREAMS * i], &timeout);
    if (poll(fds, fd_count, timeout) < 0)
        return errno == EINTR;

    if (fds[CHILDREN].revents)
        reap(runner, child_signals);
    for (size_t i = 0; i < runner->count; i++)
        serve_session(runner, &runner->sessions[i], &fds[SESSIONS + STREAMS * i]);
    return !(fds[PORT].revents & ~POLLOUT) || buffer_fill(in, port);
}

bool runner_serve(int port, struct buffer *in, const struct runner_ops *ops)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, nullptr);
    signal(SIGPIPE, SIG_IGN);
    AUTO_CLOSE int child_signals = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
    set_nonblocking(port);

    struct runner runner = {.ops = ops};
    while (step(&runner, port, in, child_signals)) {
    }
    for (size_t i = 0; i < runner.count; i++)
        free_session(&runner.sessions[i]);
    free(runner.sessions);
    buffer_free(&runner.out);
    return !runner.misled;
}
