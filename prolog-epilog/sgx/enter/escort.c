/*
 * Stays beside an SGX task as its parent. Slurm takes a job's state from its task's exit status,
 * so only from here can a job that made no enclave be failed.
 */
#include "enter.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "guest/channel/program.h"
#include "guest/channel/scope.h"

/* How long Slurm may take between two processes when it signals them all. */
constexpr long BROADCAST_NS = 100 * 1000 * 1000;

/* A child that dies with this process, and a line to it. */
static pid_t fork_with_line(int *line)
{
    int ends[2];
    pid_t parent = getpid();
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
    if (child < 0)
        refuse("can't start the task: %m");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
        _exit(1);
    *line = ends[child == 0];
    close(ends[child != 0]);
    return child;
}

/*
 * Slurm signals the task alone, its process group, or all its processes, and a receiver can't tell
 * which. Two more children can, by whether they got the signal too: one in this process group, and
 * one apart.
 */
struct witness {
    pid_t pid;
    int line;
};

struct question {
    int number;
    struct timespec patience;
};

static struct witness start_witness(bool apart)
{
    struct witness witness;
    witness.pid = fork_with_line(&witness.line);
    if (witness.pid > 0) {
        setpgid(witness.pid, apart ? witness.pid : getpgrp());
        return witness;
    }
    dup2(witness.line, STDIN_FILENO);
    close_range(STDOUT_FILENO, ~0U, 0);
    for (struct question asked; read_all(STDIN_FILENO, &asked, sizeof asked);) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, asked.number);
        bool seen = sigtimedwait(&one, nullptr, &asked.patience) > 0;
        write_all(STDIN_FILENO, &seen, sizeof seen);
    }
    _exit(0);
}

static bool has_seen(const struct witness *witness, int number, long patience_ns)
{
    struct question asked = {number, {.tv_nsec = patience_ns}};
    bool seen;
    return write_all(witness->line, &asked, sizeof asked) &&
           read_all(witness->line, &seen, sizeof seen) && seen;
}

static void pass_signal(int signals, const struct witness witnesses[2], pid_t child)
{
    struct signalfd_siginfo info;
    if (!read_all(signals, &info, sizeof info) || info.ssi_signo == SIGCHLD ||
        (pid_t)info.ssi_pid == getpid())
        return;
    int number = (int)info.ssi_signo;
    bool to_all = has_seen(&witnesses[0], number, BROADCAST_NS);
    bool to_group = has_seen(&witnesses[1], number, to_all ? BROADCAST_NS : 0);
    if (!to_all && !to_group)
        kill(child, number);
    else if (!to_all)
        killpg(child, number); /* none, if the task is in this group and so has the signal */
}

/* The keeper knows of the other tasks, and of their enclaves. */
static int final_status(const struct task *task, int status)
{
    struct buffer in = {};
    struct frame verdict;
    bool answered = frame_send(task->keeper, FRAME_STOP, nullptr, 0) &&
                    frame_receive(task->keeper, &in, &verdict);
    bool failed = !answered || verdict.type == FRAME_FAILED;
    if (failed)
        dprintf(STDERR_FILENO, "tee: %s\n",
                answered ? verdict.data
                         : "the job's supervisor was killed, so nothing vouches for its enclaves");
    buffer_free(&in);
    return failed && status == 0 ? W_EXITCODE(1, 0) : status;
}

void escort(const struct task *task, void (*become)(const struct task *task))
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    signal(SIGCHLD, SIG_DFL);
    /* Before the task, so that they miss none of its signals. */
    struct witness witnesses[] = {start_witness(true), start_witness(false)};
    int line, trap = -1;
    pid_t child = fork_with_line(&line);
    if (child == 0) {
        /* A script may count on leading a process group, but a terminal's has to stay as it is. */
        if (tcgetpgrp(STDIN_FILENO) != getpgrp())
            setpgid(0, 0);
        trap = trap_enclaves();
        if (trap < 0 || !send_fds(line, &trap, 1))
            refuse("can't watch the task for enclaves: %m");
        sigprocmask(SIG_SETMASK, &before, nullptr);
        become(task);
    }
    receive_fds(line, &trap, 1);
    /* A writer to the task's stdin has to notice when the task closes it. */
    close(STDIN_FILENO);

    struct pollfd fds[] = {{signalfd(-1, &all, SFD_CLOEXEC), POLLIN, 0}, {trap, POLLIN, 0}};
    int status;
    while (waitpid(child, &status, WNOHANG) != child) {
        poll(fds, COUNT_OF(fds), -1);
        if (fds[0].revents)
            pass_signal(fds[0].fd, witnesses, child);
        if (fds[1].revents & POLLIN)
            serve_trap(trap, !task->sensitive, task->keeper);
        else if (fds[1].revents)
            fds[1].fd = -1;
    }
    for (size_t i = 0; i < COUNT_OF(witnesses); i++) {
        kill(witnesses[i].pid, SIGKILL);
        waitpid(witnesses[i].pid, nullptr, 0);
    }
    end_with(final_status(task, status));
}
