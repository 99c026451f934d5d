/*
 * enter JOB_FOLDER STEP host|guest sensitive|ordinary COMMAND...: what runs in place of a task.
 * enter --hold UID GID: what the engine runs.
 */
#include "enter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/environment.h"
#include "guest/channel/program.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/common/job_files.h"

enum { ARG_FOLDER = 1, ARG_STEP, ARG_PLACE, ARG_LEVEL, ARG_COMMAND };

void refuse(const char *format, ...)
{
    char text[2 * MAX_FACTS];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "tee: %s\n", text);
    _exit(1);
}

/* The job's first request decides what the container sees of the node. */
static void send_request(const struct task *task, const char *folder)
{
    struct buffer request = {};
    field_put(&request, "step", "%u", task->step);
    field_put(&request, "tasks", "%" PRIu64, tasks_of_step(task));
    field_put(&request, "folder", "%s", folder);
    field_put(&request, "program", "%s", task->argv[0]);
    for (char **variable = environ; *variable; variable++)
        field_put(&request, "env", "%s", *variable);
    void (*before)(int) = signal(SIGPIPE, SIG_IGN);
    frame_send(task->keeper, FRAME_SETUP, request.data, buffer_size(&request));
    signal(SIGPIPE, before);
    buffer_free(&request);
}

static void join_container(struct task *task, const char *folder)
{
    static struct buffer in;
    AUTO_FREE char *socket = format_text("%s/" JOB_SOCKET, task->job_folder);
    task->keeper = task->in_guest ? reach_guest_keeper(task) : unix_connect(socket);
    send_request(task, folder);
    int namespaces[NAMESPACES];
    bool given = receive_fds(task->keeper, namespaces, NAMESPACES);
    if (!frame_receive(task->keeper, &in, &task->container)) {
        if (task->in_guest)
            refuse("the keeper of the job's container was killed");
        /* A relay that finds no supervisor tells why there is none. */
        close(task->keeper);
        execv(TEE_LIBEXECDIR "/relay",
              (char *[]){"relay", (char *)task->job_folder, "0", "-", nullptr});
        refuse("the job's supervisor has gone");
    }
    if (!given)
        refuse("%s", task->container.type == FRAME_FAILED ? task->container.data
                                                          : "the task has too many open files");
    for (size_t i = 0; i < NAMESPACES; i++)
        if (setns(namespaces[i], 0) || close(namespaces[i]))
            refuse("can't enter the job's container: %m");
}

static void check_signature(const struct task *task)
{
    const struct frame *container = &task->container;
    if (task->sensitive && !field_get(container, "production", nullptr))
        refuse(
            "the job has a sensitivity level, but %s is not signed for production, and the host "
            "can read a debug enclave; %s",
            field_get(container, "image", nullptr),
            strcmp(field_get(container, "runtime", nullptr), "scone") == 0
                ? "sign it with `scone-signer sign --production`, and give the image the "
                  "variable SCONE_PRODUCTION=1 or the file /etc/scone-production"
                : "sign it with sgx.debug = false, and keep the .sig file in /gramine/app_files");
}

/* srun has looked its command up on the host, where the same name may be in another folder. */
static bool is_in_path(const char *program)
{
    const char *folders = getenv("PATH");
    AUTO_FREE char *path = format_text(":%s:", folders ? folders : "");
    AUTO_FREE char *folder = format_text(":%.*s:", (int)(basename(program) - program - 1), program);
    return strstr(path, folder);
}

/* As slurmstepd does it, but in the container. */
static char *find_program(char *given)
{
    AUTO_FREE char *here = getcwd(nullptr, 0);
    if (given[0] == '.' && here)
        return format_text("%s/%s", here, given);
    if (given[0] == '/' && (access(given, F_OK) == 0 || !is_in_path(given)))
        return given;
    char *found = search_path(given[0] == '/' ? basename(given) : given);
    return found ? found : given;
}

static void become_task(const struct task *task)
{
    AUTO_FREE char *pid = format_text("%d", getpid());
    if (getenv("SLURM_TASK_PID"))
        setenv("SLURM_TASK_PID", pid, 1);
    char *program = task->argv[0] = find_program(task->argv[0]);
    execv(program, task->argv);
    int cause = errno;
    dprintf(STDERR_FILENO, "tee: error: execve(): %s: %m\n", program);
    if (cause == ENOENT && access(program, F_OK) == 0)
        dprintf(STDERR_FILENO, "tee: the image %s lacks its interpreter; see its #! line\n",
                field_get(&task->container, "image", nullptr));
    _exit(cause); /* as slurmstepd does */
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "--hold") == 0)
        hold(strtoul(argv[2], nullptr, 10), strtoul(argv[3], nullptr, 10));
    if (argc <= ARG_COMMAND) {
        fprintf(stderr, "This program is for slurm-tee's plugin to start.\n");
        return 2;
    }
    struct task task = {.job_folder = argv[ARG_FOLDER],
                        .step = strtoul(argv[ARG_STEP], nullptr, 10),
                        .in_guest = strcmp(argv[ARG_PLACE], "guest") == 0,
                        .sensitive = strcmp(argv[ARG_LEVEL], "sensitive") == 0,
                        .argv = argv + ARG_COMMAND};
    AUTO_FREE char *here = getcwd(nullptr, 0);
    if (!here)
        refuse("the task's working folder is gone: %m");
    const char *inner = strcmp(here, "/") == 0 ? getenv(ENV_GUEST_FOLDER) : nullptr;
    AUTO_FREE char *folder = format_text("%s", inner ? inner : here);
    unsetenv(ENV_GUEST_FOLDER);

    forget_derived();
    if (!task.in_guest)
        refuse_simulation();
    join_container(&task, here);
    if (!task.in_guest)
        check_signature(&task);
    if (chdir(folder))
        refuse("can't enter %s in the container: %m; it has the first task's folder, the home "
               "folder, /tmp, and the partition's binds",
               folder);
    set_environment(&task);
    if (!task.in_guest)
        escort(&task, become_task);
    become_task(&task);
}
