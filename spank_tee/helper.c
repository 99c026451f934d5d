/* Runs one of our programs from inside Slurm. */
#include "plugin.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

constexpr int MAX_COMPLAINT = 1024;

static pid_t start(char *const argv[], int output, int complaints)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t child;
    errno = posix_spawn(&child, argv[0], &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return errno ? -1 : child;
}

bool run_helper(char *const argv[], char *output, size_t size)
{
    /* Files and not pipes, since the helper may leave a child that keeps them open. */
    AUTO_CLOSE int printed = memfd_create("output", MFD_CLOEXEC);
    AUTO_CLOSE int complaints = memfd_create("complaints", MFD_CLOEXEC);
    pid_t child = printed < 0 || complaints < 0 ? -1 : start(argv, printed, complaints);
    if (child < 0) {
        slurm_error("tee: can't run %s: %s", argv[0], strerror(errno));
        return false;
    }
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    char complaint[MAX_COMPLAINT] = "";
    if (pread(complaints, complaint, sizeof complaint - 1, 0) > 0 && status == 0)
        slurm_error("tee: %s %s: %s", argv[0], argv[1], complaint);
    if (status != 0)
        slurm_error("tee: %s %s ended with %s %d: %s", argv[0], argv[1],
                    WIFEXITED(status) ? "status" : "signal",
                    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), complaint);
    if (status != 0 || !output)
        return status == 0;
    memset(output, 0, size);
    ssize_t length = pread(printed, output, size - 2, 0);
    if (length > 0 && (size_t)length < size - 2)
        return true;
    slurm_error("tee: %s %s printed %s", argv[0], argv[1], length > 0 ? "too much" : "nothing");
    return false;
}
