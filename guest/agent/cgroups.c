/* The guest's counterpart of Slurm's process tracking and memory limit. */
#include "agent.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/sgx/container.h"

static struct member {
    uint32_t session, step;
} *members;
static size_t member_count;

static struct member *find(uint32_t session)
{
    for (size_t i = 0; i < member_count; i++)
        if (members[i].session == session)
            return &members[i];
    abort();
}

static char *step_file(uint32_t step, const char *name)
{
    return format_text(JOB_CGROUP "/step%u/%s", step, name);
}

static char *session_file(uint32_t session, const char *name)
{
    return format_text(JOB_CGROUP "/step%u/task%u/%s", find(session)->step, session, name);
}

void cgroups_start(uint64_t memory_mib)
{
    mount_new("cgroup2", "/sys/fs/cgroup", MS_NODEV | MS_NOEXEC, nullptr);
    AUTO_FREE char *limit = format_text("%" PRIu64 "M", memory_mib);
    if (!write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids") ||
        mkdir(JOB_CGROUP, 0755) || !write_text(JOB_CGROUP "/memory.max", limit) ||
        !write_text(JOB_CGROUP "/cgroup.subtree_control", "+memory"))
        fail("can't limit the job's memory: %m");
    /* Moving a process takes the right to write to the cgroups' common parent, too. */
    if (mkdir(GUEST_CONTAINER_CGROUP, 0755) || chmod(JOB_CGROUP "/cgroup.procs", 0666) ||
        chmod(GUEST_CONTAINER_CGROUP "/cgroup.procs", 0666))
        fail("can't make a cgroup for the job's container: %m");
}

void cgroups_add(uint32_t session, uint32_t step)
{
    members = or_abort(reallocarray(members, member_count + 1, sizeof *members));
    members[member_count++] = (struct member){session, step};
    AUTO_FREE char *step_dir = step_file(step, "");
    AUTO_FREE char *session_dir = session_file(session, "");
    mkdir(step_dir, 0755);
    mkdir(session_dir, 0755);
}

bool cgroups_enter(uint32_t session)
{
    AUTO_FREE char *procs = session_file(session, "cgroup.procs");
    return write_text(procs, "0");
}

void cgroups_signal(uint32_t session, pid_t except, int number)
{
    AUTO_FREE char *path = session_file(session, "cgroup.procs");
    FILE *procs = fopen(path, "re");
    if (!procs)
        return;
    for (char line[16]; fgets(line, sizeof line, procs);) {
        pid_t pid = (pid_t)strtol(line, nullptr, 10);
        if (pid > 0 && pid != except)
            kill(pid, number);
    }
    fclose(procs);
}

void cgroups_freeze(uint32_t session, bool frozen)
{
    AUTO_FREE char *path = session_file(session, "cgroup.freeze");
    write_text(path, frozen ? "1" : "0");
}

uint64_t cgroups_remove(uint32_t session)
{
    struct member *member = find(session);
    uint32_t step = member->step;
    AUTO_FREE char *session_dir = session_file(session, "");
    rmdir(session_dir);
    *member = members[--member_count];
    for (size_t i = 0; i < member_count; i++)
        if (members[i].step == step)
            return 0;

    uint64_t killed = 0;
    AUTO_FREE char *events = step_file(step, "memory.events");
    AUTO_FREE char *kill_switch = step_file(step, "cgroup.kill");
    AUTO_FREE char *step_dir = step_file(step, "");
    read_counter(events, "oom_kill", &killed);
    write_text(kill_switch, "1");
    rmdir(step_dir);
    return killed;
}

void cgroups_kill_all()
{
    write_text(JOB_CGROUP "/cgroup.kill", "1");
    uint64_t populated;
    while (read_counter(JOB_CGROUP "/cgroup.events", "populated", &populated) && populated)
        usleep(1000);
}
