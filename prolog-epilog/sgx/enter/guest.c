/* A guest has no supervisor, so there the job's first task starts the keeper. */
#include "enter.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

/* The guest's own, even where its /tmp is the host's. */
#define STATE "/dev/shm/.tee-container"
#define SOCKET STATE "/tasks"

/* As nobody's child, so that a script's `wait` does not wait for it. */
static void start_keeper(const struct task *task)
{
    AUTO_CLOSE int listener = unix_listen(SOCKET);
    AUTO_CLOSE int cgroup = open(GUEST_CONTAINER_CGROUP "/cgroup.procs", O_WRONLY | O_CLOEXEC);
    pid_t child = listener < 0 || cgroup < 0 ? -1 : fork();
    if (child < 0)
        refuse("can't start the keeper of the job's container: %m");
    if (child > 0) {
        waitpid(child, nullptr, 0);
        return;
    }
    if (!write_all(cgroup, "0", 1) || setsid() < 0 || fork() != 0)
        _exit(0);
    int kept = dup(listener), nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    dup2(kept, KEEPER_SOCKET_FD);
    close_range(KEEPER_SOCKET_FD + 1, ~0U, 0);
    char *job_id = strrchr(task->job_folder, '-') + 1;
    execve(KEEPER_PROGRAM, (char *[]){KEEPER_PROGRAM, job_id, STATE, nullptr}, (char *[]){nullptr});
    _exit(1);
}

int reach_guest_keeper(const struct task *task)
{
    mkdir(STATE, 0700);
    AUTO_CLOSE int lock = open(STATE, O_RDONLY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX))
        refuse("can't make " STATE " in the guest: %m");
    if (access(SOCKET, F_OK))
        start_keeper(task);
    return unix_connect(SOCKET);
}
