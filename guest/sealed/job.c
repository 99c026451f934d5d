/* Runs the script, without privileges, until it ends or the host asks to stop. */
#include "stage.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

#define SCRIPT "/job/script"
/* Slurm's KillWait, 30 seconds by default, must also cover sending the results. */
constexpr int GRACE_MS = 5000;

static bool open_as(int fd, const char *path, int flags)
{
    int opened = open(path, flags, 0644);
    return opened >= 0 && (fd == STDIN_FILENO || fchown(opened, JOB_USER, JOB_USER) == 0) &&
           dup2(opened, fd) == fd;
}

static void set_nodes(const struct manifest *manifest)
{
    static char addresses[MAX_NODES * (INET_ADDRSTRLEN + 1)];
    for (int rank = 0, size = 0; rank < manifest->nodes; rank++)
        size += sprintf(addresses + size, "%s%s", rank ? " " : "",
                        inet_ntoa((struct in_addr){htonl(MESH_FIRST_ADDRESS + rank)}));
    AUTO_FREE char *count = format_text("%d", manifest->nodes),
                   *own = format_text("%d", manifest->rank);
    setenv("SLURM_JOB_NUM_NODES", count, 1);
    setenv("SLURM_NODEID", own, 1);
    setenv("SLURM_TEE_NODES", manifest->nodes > 1 ? addresses : "127.0.0.1", 1);
}

static void set_environment(json_t *variables, const struct manifest *manifest, bool emulated)
{
    char number[24];
    clearenv();
    set_nodes(manifest);
    setenv("HOME", "/tmp", 1);
    setenv("TMPDIR", "/tmp", 1);
    setenv("SLURM_SUBMIT_DIR", "/work", 1);
    setenv("SLURM_TEE_KIND", "sev", 1);
    snprintf(number, sizeof number, "%ld", sysconf(_SC_NPROCESSORS_ONLN));
    setenv("SLURM_CPUS_ON_NODE", number, 1);
    setenv("SLURM_CPUS_PER_TASK", number, 1);
    snprintf(number, sizeof number, "%lld", json_integer_value(manifest->task));
    if (json_is_integer(manifest->task))
        setenv("SLURM_ARRAY_TASK_ID", number, 1);
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at))
        if (json_is_string(json_object_iter_value(at)))
            setenv(json_object_iter_key(at), json_string_value(json_object_iter_value(at)), 1);
    setenv("SLURM_TEE_PROTECTION", emulated ? "emulated" : "sev-snp", 1);
}

static bool drop_rights()
{
    /* When memory runs out, the job goes first, and its results can still be sent. */
    return write_text("/proc/self/oom_score_adj", "1000") && setsid() > 0 && chroot("jail") == 0 &&
           chdir("/work") == 0 && setgroups(0, nullptr) == 0 && setgid(JOB_USER) == 0 &&
           setuid(JOB_USER) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0;
}

[[noreturn]] static void become_job(const json_t *settings, const struct manifest *manifest,
                                    bool emulated)
{
    const json_t *arguments = json_object_get(settings, "arguments");
    const char **argv = or_abort(calloc(json_array_size(arguments) + 2, sizeof *argv));
    argv[0] = SCRIPT;
    for (size_t i = 0; i < json_array_size(arguments); i++)
        argv[i + 1] = json_string_value(json_array_get(arguments, i));
    set_environment(json_object_get(settings, "environment"), manifest, emulated);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    signal(SIGPIPE, SIG_DFL);
    if (open_as(STDIN_FILENO, "/dev/null", O_RDONLY) &&
        open_as(STDOUT_FILENO, "scratch/out/stdout", O_WRONLY | O_CREAT | O_APPEND) &&
        open_as(STDERR_FILENO, "scratch/out/stderr", O_WRONLY | O_CREAT | O_APPEND) &&
        close_range(STDERR_FILENO + 1, ~0U, 0) == 0 && drop_rights()) {
        execv(SCRIPT, (char *const *)argv);
        perror("tee: can't run the script; is its interpreter in the image?");
    } else {
        perror("tee: can't confine the job");
    }
    _exit(127);
}

static bool has_ended(pid_t job, int children, int *status)
{
    for (struct signalfd_siginfo info; read(children, &info, sizeof info) > 0;) {
    }
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG)) > 0;)
        if (pid == job)
            return true;
    return false;
}

int job_run(const json_t *settings, const struct manifest *manifest, bool emulated)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, nullptr);
    AUTO_CLOSE int children = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC);
    pid_t job = children < 0 ? -1 : fork();
    must(job >= 0, "start the job");
    if (job == 0)
        become_job(settings, manifest, emulated);
    port_send(MESSAGE_RUNNING, nullptr, 0);

    int status;
    for (int64_t kill_at = 0; !has_ended(job, children, &status);) {
        if (port_stop_asked() && !kill_at) {
            kill(-1, SIGTERM);
            kill_at = monotonic_ms() + GRACE_MS;
        } else if (kill_at && monotonic_ms() >= kill_at) {
            kill(-1, SIGKILL);
        }
        port_wait(children, watch_scratch());
    }
    watch_scratch();
    kill(-1, SIGKILL);
    while (wait(nullptr) > 0) {
    }
    return status;
}
