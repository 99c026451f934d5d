/* relay JOB_FOLDER STEP COMMAND...: what Slurm runs on the host in place of a guest's task. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "common/job_files.h"
#include "guest/channel/environment.h"
#include "guest/channel/relay.h"
#include "guest/channel/scope.h"

constexpr int PATIENCE_MS = 10'000;
constexpr int RETRY_US = 5000;

/* The supervisor holds the lock until it has written down why it ends, and told the other nodes. */
static bool await_supervisors_end(int job_folder)
{
    AUTO_CLOSE int lock = openat(job_folder, JOB_LOCK, O_RDONLY | O_CLOEXEC);
    int64_t deadline_ms = monotonic_ms() + PATIENCE_MS;
    while (flock(lock, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK) {
        if (monotonic_ms() > deadline_ms && faccessat(job_folder, JOB_FAILURE, F_OK, 0))
            return false;
        usleep(RETRY_US);
    }
    return true;
}

static void explain_loss(int job_folder, const char *seen)
{
    if (!await_supervisors_end(job_folder)) {
        fprintf(stderr, "tee: this task can't reach the job's guest: %s\n", seen);
        return;
    }
    char cause[2 * MAX_FACTS] = "";
    AUTO_CLOSE int failure = openat(job_folder, JOB_FAILURE, O_RDONLY | O_CLOEXEC);
    bool known = read(failure, cause, sizeof cause - 1) > 0;
    fprintf(stderr, "tee: %s\n",
            known ? cause : "the job's supervisor was killed, and its guest with it");
}

/* The ranks would find no server in the guest, and each might run as a job of its own. */
static bool needs_pmix()
{
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    return getenv("PMIX_NAMESPACE") && tasks && strcmp(tasks, "1") != 0;
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: relay JOB_FOLDER STEP COMMAND...\n");
        return 2;
    }
    if (needs_pmix()) {
        fprintf(stderr, "tee: PMIx can't reach into a guest; use srun --mpi=pmi2 (or --mpi=none), "
                        "or export SLURM_MPI_TYPE=pmi2\n");
        return 1;
    }
    AUTO_FREE char *folder = getcwd(nullptr, 0);
    if (!folder) {
        perror("tee: the task's working folder is gone");
        return 1;
    }
    const char *guest_folder = strcmp(folder, "/") == 0 ? getenv(ENV_GUEST_FOLDER) : nullptr;
    struct relay_options options = {.argv = argv + 3,
                                    .folder = guest_folder ? guest_folder : folder,
                                    .step = strtoul(argv[2], nullptr, 10),
                                    .input = STDIN_FILENO,
                                    .is_task = true};
    char socket[sizeof TEE_RUNDIR + 64];
    snprintf(socket, sizeof socket, "%s/" JOB_SOCKET, argv[1]);
    AUTO_CLOSE int job_folder = open(argv[1], O_PATH | O_CLOEXEC);
    AUTO_CLOSE int connection = unix_connect(socket);
    if (connection >= 0)
        relay_run(connection, &options);
    explain_loss(job_folder, connection < 0 ? strerror(errno) : "its connection was closed");
    return 1;
}
