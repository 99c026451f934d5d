/* Gives a new process what slurmstepd gave its relay on the host. */
#include "agent.h"

#include <grp.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "guest/channel/environment.h"
#include "guest/channel/program.h"
#include "guest/channel/scope.h"

[[noreturn]] static void give_up(const char *what, const char *object)
{
    dprintf(STDERR_FILENO, "tee: can't %s %s in the guest: %m\n", what, object);
    _exit(1);
}

/* The guest's nth CPU is pinned to the nth of the job's CPUs. */
static void bind_cpus(const struct frame *setup, const struct exec_head *head)
{
    cpu_set_t cpus[COUNT_OF(head->cpus)];
    CPU_ZERO_S(sizeof cpus, cpus);
    size_t own = 0;
    for (const char *cpu = nullptr; (cpu = field_get(setup, "cpu", cpu)); own++)
        if (CPU_ISSET_S(strtoul(cpu, nullptr, 10), sizeof head->cpus, head->cpus))
            CPU_SET_S(own, sizeof cpus, cpus);
    sched_setaffinity(0, sizeof cpus, cpus);
}

static void become_user(uid_t user, const struct exec_request *request)
{
    const struct exec_head *head = &request->head;
    /* Opening /dev/stdout opens the pipe or terminal anew, with the user's rights. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fchown(fd, user, head->gid))
            give_up("hand over", "stdio");
    setpriority(PRIO_PROCESS, 0, head->nice);
    for (int limit = 0; limit < LIMIT_COUNT; limit++)
        if (setrlimit(limit, &head->limits[limit]))
            give_up("set", "the resource limits");
    if (setgroups(head->group_count, request->groups) || setgid(head->gid) || setuid(user))
        give_up("become", "the job's user");
}

/* Scripts size their work by these, so they leave out what was added for the guest. */
static void restate_memory(const struct frame *setup, const char *name)
{
    const char *stated = getenv(name);
    if (!stated)
        return;
    uint64_t own = setup_number(setup, "memory_mib");
    uint64_t cpus = 0;
    for (const char *cpu = nullptr; (cpu = field_get(setup, "cpu", cpu));)
        cpus++;
    uint64_t most = strstr(name, "_PER_CPU") && cpus ? own / cpus : own;
    AUTO_FREE char *text = format_text("%" PRIu64, most);
    if (strtoull(stated, nullptr, 10) > most)
        setenv(name, text, 1);
}

static void set_environment(const struct frame *setup, char **env)
{
    environ = env;
    unsetenv(ENV_GUEST_FOLDER);
    restate_memory(setup, "SLURM_MEM_PER_NODE");
    restate_memory(setup, "SLURM_MEM_PER_CPU");
    if (getenv("SLURM_TASK_PID")) {
        AUTO_FREE char *pid = format_text("%d", getpid());
        setenv("SLURM_TASK_PID", pid, 1);
    }
}

static void make_folders(const char *folder)
{
    AUTO_FREE char *path = format_text("%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
}

static void choose_tmpdir(const char *exposed)
{
    const char *tmp = getenv("TMPDIR");
    if (exposed && (!tmp || strcmp(tmp, "/tmp") == 0 || strcmp(tmp, exposed) == 0)) {
        setenv("TMPDIR", PRIVATE_TMP, 1);
    } else if (tmp && is_private_path(tmp, "")) {
        /* slurmstepd makes it too, and falls back in the same way, but on the host. */
        make_folders(tmp);
        if (access(tmp, W_OK))
            setenv("TMPDIR", "/tmp", 1);
    }
}

/* As slurmstepd does it, which is not as execvp does. */
static char *find_program(char *name, const char *folder)
{
    if (name[0] == '/')
        return name;
    if (name[0] == '.')
        return format_text("%s/%s", folder, name);
    char *found = search_path(name);
    return found ? found : name;
}

void become_task(const struct frame *setup, struct exec_request *request,
                 const char *exposed_tmpdir)
{
    bind_cpus(setup, &request->head);
    /* Linux ignores this limit, but Slurm sets it to the job's memory, and programs read it. */
    struct rlimit *resident = &request->head.limits[RLIMIT_RSS];
    rlim_t own = setup_number(setup, "memory_mib") << 20;
    if (resident->rlim_cur != RLIM_INFINITY && resident->rlim_cur > own)
        resident->rlim_cur = own;
    become_user(setup_number(setup, "uid"), request);
    set_environment(setup, request->env);
    choose_tmpdir(exposed_tmpdir);
    if (chdir(request->folder))
        give_up("enter", request->folder);
    request->argv[0] = find_program(request->argv[0], request->folder);
    execv(request->argv[0], request->argv);
    int cause = errno;
    dprintf(STDERR_FILENO, "tee: error: execve(): %s: %m\n", request->argv[0]);
    _exit(cause); /* as slurmstepd does */
}
