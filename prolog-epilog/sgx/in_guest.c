/* keeper JOB_ID STATE_FOLDER: keeps a job's container inside its guest. */
#include "keeper.h"

#include <signal.h>
#include <sys/stat.h>

#include "prolog-epilog/sev/shape.h"

int main(int argc, char **argv)
{
    g_autoptr(Job) job = argc == 3 ? job_new(argv[1], nullptr) : nullptr;
    struct memory_split memory;
    if (!job ||
        !g_key_file_load_from_file(job->record, job_path(job, JOB_USERS_RECORD), 0, nullptr) ||
        !job_memory(job, &memory, nullptr)) {
        g_printerr("This program is for a task's launcher to start.\n");
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    struct keeper keeper = {.job = job,
                            .state = argv[2],
                            .memory_mib = memory.job_mib,
                            .listener = KEEPER_SOCKET_FD,
                            .link = -1};
    return !keep_container(&keeper, nullptr);
}
