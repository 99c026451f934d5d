#include "relay.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "program.h"
#include "scope.h"

constexpr size_t INPUT_CHUNK = 64 * 1024;
constexpr size_t THREAD_STACK = 256 * 1024;

/*
 * Stdio is shared with other processes, so it stays blocking, and each thing that can block has a
 * thread: output on the main one, signals on a second, and each input on its own.
 */
static struct {
    const struct relay_options *options;
    int connection, signals, witness_pipe;
    pid_t witness;
    bool terminal;
    struct termios modes;
    pthread_mutex_t sending, credit_lock;
    pthread_cond_t credited;
    int fds[STREAMS];
    size_t credit[STREAMS];
} relay = {.witness_pipe = -1,
           .sending = PTHREAD_MUTEX_INITIALIZER,
           .credit_lock = PTHREAD_MUTEX_INITIALIZER,
           .credited = PTHREAD_COND_INITIALIZER,
           .fds = {-1, STDOUT_FILENO, STDERR_FILENO, -1, -1},
           .credit = {[FRAME_STDIN] = STREAM_WINDOW, [FRAME_PMI_IN] = STREAM_WINDOW}};

/* A lost connection is for the main thread to notice. */
static void send_frame(enum frame_type type, const void *data, size_t size)
{
    pthread_mutex_lock(&relay.sending);
    frame_send(relay.connection, type, data, size);
    pthread_mutex_unlock(&relay.sending);
}

static bool same_file(int one, int other)
{
    struct stat a, b;
    return !fstat(one, &a) && !fstat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Under --mpi=pmi2, slurmstepd leaves each task a socket, and names it in a variable. */
static int find_pmi_socket()
{
    const char *named = relay.options->is_task ? getenv("PMI_FD") : nullptr;
    int fd = named ? (int)strtol(named, nullptr, 10) : -1;
    bool ours = fd == relay.connection || fd <= STDERR_FILENO;
    return !ours && isfdtype(fd, S_IFSOCK) == 1 ? fd : -1;
}

static void send_request()
{
    struct exec_request request = {
        .argv = relay.options->argv, .env = environ, .folder = (char *)relay.options->folder};
    struct exec_head *head = &request.head;
    head->step = relay.options->step;
    head->umask = umask(0);
    head->gid = getgid();
    head->nice = getpriority(PRIO_PROCESS, 0);
    head->pmi_fd = relay.fds[FRAME_PMI_IN] < 0 ? 0 : relay.fds[FRAME_PMI_IN];
    int group_count = getgroups(0, nullptr);
    AUTO_FREE gid_t *groups = or_abort(calloc(group_count + 1, sizeof *groups));
    head->group_count = getgroups(group_count, groups);
    request.groups = groups;
    for (int limit = 0; limit < LIMIT_COUNT; limit++)
        getrlimit(limit, &head->limits[limit]);
    sched_getaffinity(0, sizeof head->cpus, head->cpus);
    if (same_file(STDOUT_FILENO, STDERR_FILENO))
        head->flags |= EXEC_JOINED_STDERR;

    relay.terminal = same_file(relay.options->input, STDOUT_FILENO) &&
                     tcgetattr(STDOUT_FILENO, &relay.modes) == 0 &&
                     tcgetpgrp(STDOUT_FILENO) == getpgrp();
    if (relay.terminal) {
        head->flags |= EXEC_TERMINAL;
        head->modes = relay.modes;
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &head->window);
        struct termios raw = relay.modes;
        cfmakeraw(&raw);
        tcsetattr(STDOUT_FILENO, TCSANOW, &raw);
    }
    struct buffer encoded = {};
    exec_encode(&request, &encoded);
    send_frame(FRAME_EXEC, encoded.data, buffer_size(&encoded));
    buffer_free(&encoded);
}

/*
 * Slurm sends some signals to the task alone and some to all its processes, and a receiver can't
 * tell which. So a child stands in for the other processes, and reports what it is sent.
 */
static void start_witness(const sigset_t *signals)
{
    int ends[2];
    pid_t parent = getpid();
    if (pipe2(ends, O_CLOEXEC) || (relay.witness = fork()) < 0)
        return;
    if (relay.witness == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], 0);
        close_range(1, ~0U, 0);
        while (getppid() == parent) {
            int number = sigwaitinfo(signals, nullptr);
            if (number > 0)
                write_all(0, &number, sizeof number);
        }
        _exit(0);
    }
    close(ends[1]);
    relay.witness_pipe = ends[0];
}

static void pass_signal(uint32_t number, bool to_others)
{
    struct winsize window;
    if (number != SIGWINCH || !relay.terminal)
        send_frame(FRAME_SIGNAL, &(struct signal_request){number, to_others},
                   sizeof(struct signal_request));
    else if (!to_others && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
        send_frame(FRAME_RESIZE, &window, sizeof window);
}

static void *pass_signals(void *unused)
{
    struct pollfd fds[] = {{relay.signals, POLLIN, 0}, {relay.witness_pipe, POLLIN, 0}};
    for (;;) {
        if (poll(fds, COUNT_OF(fds), relay.options->is_task ? RELAY_HEARTBEAT_MS : -1) == 0)
            send_frame(FRAME_ALIVE, nullptr, 0);
        struct signalfd_siginfo info;
        /* A SIGPIPE that we raise ourselves is passed on as a closed stream. */
        while (read(relay.signals, &info, sizeof info) == sizeof info)
            if ((pid_t)info.ssi_pid != getpid())
                pass_signal(info.ssi_signo, false);
        int number;
        if (fds[1].revents && read_all(fds[1].fd, &number, sizeof number))
            pass_signal(number, true);
        else if (fds[1].revents)
            fds[1].fd = -1;
    }
    return unused;
}

/* Takes the stream's place in relay.fds. */
static void *pass_input(void *fd)
{
    enum frame_type stream = (int *)fd - relay.fds;
    char chunk[INPUT_CHUNK];
    struct pollfd input = {.fd = relay.fds[stream], .events = POLLIN};
    while (input.fd >= 0) {
        poll(&input, 1, -1);
        ssize_t got = read(input.fd, chunk, sizeof chunk);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (got <= 0)
            break;
        pthread_mutex_lock(&relay.credit_lock);
        while (relay.credit[stream] < (size_t)got)
            pthread_cond_wait(&relay.credited, &relay.credit_lock);
        relay.credit[stream] -= got;
        pthread_mutex_unlock(&relay.credit_lock);
        send_frame(stream, chunk, got);
    }
    send_frame(stream, nullptr, 0);
    return nullptr;
}

static void start_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    if (pthread_create(&thread, &attributes, body, argument))
        abort();
    pthread_attr_destroy(&attributes);
}

/* Credit goes back in lumps, since every frame interrupts the guest. */
static void write_output(const struct frame *frame)
{
    static uint32_t written[STREAMS];
    struct credit credit = {.stream = frame->type};
    if (write_all(relay.fds[frame->type], frame->data, frame->size)) {
        written[frame->type] += frame->size;
        if (written[frame->type] < STREAM_WINDOW / 2)
            return;
        credit.bytes = written[frame->type];
        written[frame->type] = 0;
    }
    send_frame(FRAME_CREDIT, &credit, sizeof credit);
}

static void take_credit(const struct frame *frame)
{
    struct credit credit;
    memcpy(&credit, frame->data, sizeof credit);
    pthread_mutex_lock(&relay.credit_lock);
    relay.credit[credit.stream % STREAMS] += credit.bytes;
    pthread_cond_broadcast(&relay.credited);
    pthread_mutex_unlock(&relay.credit_lock);
}

static void tidy_up()
{
    if (relay.terminal)
        tcsetattr(STDOUT_FILENO, TCSANOW, &relay.modes);
    if (relay.witness > 0 && kill(relay.witness, SIGKILL) == 0)
        waitpid(relay.witness, nullptr, 0);
}

[[noreturn]] static void end_like(const struct frame *frame)
{
    int32_t status;
    memcpy(&status, frame->data, sizeof status);
    tidy_up();
    end_with(status);
}

void relay_run(int connection, const struct relay_options *options)
{
    relay.connection = connection;
    relay.options = options;
    relay.fds[FRAME_STDIN] = options->input;
    relay.fds[FRAME_PMI_IN] = relay.fds[FRAME_PMI_OUT] = find_pmi_socket();
    struct buffer in = {};
    struct frame frame;
    /* Until the far side is up, a signal ends us as it would end a process that has just begun. */
    if (!frame_receive(connection, &in, &frame))
        return;

    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGCHLD);
    /* At a shell's prompt, Ctrl-Z has to stop this process for the shell to notice. */
    if (!options->is_task)
        sigdelset(&signals, SIGTSTP);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    if (options->is_task)
        start_witness(&signals);
    relay.signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    send_request();
    start_thread(pass_signals, nullptr);
    start_thread(pass_input, &relay.fds[FRAME_STDIN]);
    if (relay.fds[FRAME_PMI_IN] >= 0)
        start_thread(pass_input, &relay.fds[FRAME_PMI_IN]);

    while (frame_receive(connection, &in, &frame)) {
        if (frame.type < STREAMS)
            write_output(&frame);
        else if (frame.type == FRAME_NOTICE)
            write_all(STDERR_FILENO, frame.data, frame.size);
        else if (frame.type == FRAME_CREDIT)
            take_credit(&frame);
        else if (frame.type == FRAME_EXIT)
            end_like(&frame);
    }
    tidy_up();
}
