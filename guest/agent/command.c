/* Stands in for Slurm's commands in the guest, which has neither MUNGE nor a way to the controller.
 */
#include "agent.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "guest/channel/relay.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/sgx/container.h"

static bool is_script(const char *path)
{
    struct stat file;
    char start[3];
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           strcmp(read_text(path, start, sizeof start), "#!") == 0;
}

static int sbatch_input(char **argv)
{
    for (char **argument = argv + 1; *argument; argument++) {
        if (strncmp(*argument, "--wr", strlen("--wr")) == 0)
            return -1;
        if (!is_script(*argument))
            continue;
        struct statfs filesystem;
        if (statfs(*argument, &filesystem) || filesystem.f_type == FUSE_SUPER_MAGIC)
            return -1;
        /* The host can't see the guest's /tmp. */
        int script = open(*argument, O_RDONLY | O_CLOEXEC);
        *argument = "/dev/stdin";
        return script;
    }
    return STDIN_FILENO;
}

/* A command that would not read stdin must not take it from the loop around it. */
static int choose_input(char **argv)
{
    if (strcmp(argv[0], "sbatch") == 0)
        return sbatch_input(argv);
    bool prompts = strcmp(argv[0], "scontrol") == 0 || strcmp(argv[0], "sacctmgr") == 0;
    return strcmp(argv[0], "srun") == 0 || (prompts && !argv[1]) ? STDIN_FILENO : -1;
}

int run_host_command(char **argv)
{
    /* mpirun closes srun's stdin, and our connection must not take its number. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return 1;
    argv[0] = basename(argv[0]);
    AUTO_FREE char *folder = getcwd(nullptr, 0);
    struct relay_options options = {
        .argv = argv, .folder = folder ? folder : "", .input = choose_input(argv)};
    AUTO_CLOSE int connection = unix_connect(COMMAND_SOCKET);
    if (connection < 0) /* an SGX job's container has this program too */
        connection = unix_connect(SHARE_MOUNT "/" SHARED_COMMANDS);
    if (connection >= 0)
        relay_run(connection, &options);
    fprintf(stderr, "tee: %s lost its way to the host\n", argv[0]);
    return 1;
}
