/* A guest has no supervisor, so there a step's first task starts the keeper, for that step. */
#include "enter.h"

#include <fcntl.h>
#include <slurm/slurm.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

/* The guest's own, even where its /tmp is the host's. */
#define STATE "/dev/shm/.tee-step-%u"

static int connect_to(uint32_t step)
{
    AUTO_FREE char *socket = text_of(STATE "/tasks", step);
    return unix_connect(socket);
}

/* As nobody's child, so that a script's `wait` does not wait for it. */
static void start_keeper(const struct task *task, char *state)
{
    AUTO_FREE char *socket = text_of("%s/tasks", state);
    AUTO_CLOSE int listener = unix_listen(socket);
    pid_t child = listener < 0 ? -1 : fork();
    if (child < 0)
        refuse("can't start the keeper of the job's container: %m");
    if (child > 0) {
        waitpid(child, NULL, 0);
        return;
    }
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    int kept = dup(listener), nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    dup2(kept, KEEPER_SOCKET_FD);
    close_range(KEEPER_SOCKET_FD + 1, ~0U, 0);
    char *job_id = strrchr(task->job_folder, '-') + 1;
    execve(KEEPER_PROGRAM, (char *[]){KEEPER_PROGRAM, job_id, state, NULL}, (char *[]){NULL});
    _exit(1);
}

int reach_guest_keeper(const struct task *task)
{
    /* These steps outlast all others, so their container serves the whole job. */
    static const uint32_t lasting[] = {SLURM_BATCH_SCRIPT, SLURM_INTERACTIVE_STEP};
    int keeper = -1;
    for (size_t i = 0; keeper < 0 && i < COUNT_OF(lasting); i++)
        keeper = connect_to(lasting[i]);
    if (keeper >= 0)
        return keeper;
    AUTO_FREE char *state = text_of(STATE, task->step);
    mkdir(state, 0700);
    AUTO_CLOSE int lock = open(state, O_RDONLY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX))
        refuse("can't make %s in the guest: %m", state);
    keeper = connect_to(task->step);
    if (keeper >= 0 || errno != ENOENT)
        return keeper;
    start_keeper(task, state);
    return connect_to(task->step);
}
