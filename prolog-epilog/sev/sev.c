/* Starts an SEV job's parts. */
#include "sev.h"

#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "domain.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/common/host.h"
#include "prolog-epilog/sealed/launch.h"

struct guest_plan plan;

bool guests_group(const struct job *job, gid_t *group, GError **error)
{
    const char *name = job_text(job, "guest", "group");
    const struct group *found = getgrnam(name);
    if (!found)
        return fail(error, "the group %s does not exist; add it, with no members", name);
    *group = found->gr_gid;
    g_autofree char *own =
        g_strdup_printf(";%s;%s", job_text(job, "job", "gid"), job_text(job, "job", "groups"));
    g_autofree char *wanted = g_strdup_printf(";%u;", *group);
    return !strstr(own, wanted) ||
           fail(error, "the job's user is in the group %s, which must have no members", name);
}

int accept_qemu(int listener)
{
    int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    close(listener);
    return fd;
}

static int open_channel(const struct job *job, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(job->folder, CHANNELS, name, nullptr);
    AUTO_CLOSE int listener = unix_listen(path);
    if (listener >= 0 && chown(path, job_number(job, "job", "uid"), 0) == 0)
        return steal_fd(&listener);
    fail_errno(error, "can't make %s", path);
    return -1;
}

/* It takes up memory only as far as it is used. */
static int make_window(const struct job *job, GError **error)
{
    const char *path = job_path(job, CHANNELS "/" WINDOW);
    AUTO_CLOSE int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0 && ftruncate(file, slot_offset(FILE_SLOTS + OUTPUT_SLOTS)) == 0 &&
        fchown(file, job_number(job, "job", "uid"), 0) == 0)
        return steal_fd(&file);
    fail_errno(error, "can't make %s", path);
    return -1;
}

struct server {
    const char *name, *what, *port;
    part_body *body;
};

/* Its descriptors are its channel's listening socket, then these two, up to a -1. */
static bool start_server(struct supervisor *supervisor, struct server server, int second, int third,
                         GError **error)
{
    AUTO_CLOSE int listener = open_channel(supervisor->job, server.port, error);
    return listener >= 0 && start_part(supervisor, server.name, server.what, server.body,
                                       (int[]){listener, second, third, -1}, error);
}

static bool start_servers(struct supervisor *supervisor, GError **error)
{
    static const struct server sealed = {"guest", "the sealed guest's port", SEALED_PORT,
                                         run_sealed_port},
                               tasks = {"guest", "the router for tasks", PORT_TASKS, run_tasks},
                               files = {"files", "the file server", PORT_FILES, run_files},
                               commands = {"commands", "the proxy for Slurm commands",
                                           PORT_COMMANDS, run_commands};
    if (is_sealed(supervisor->job))
        return start_server(supervisor, sealed, SUPERVISOR_SOCKET_FD, -1, error);
    AUTO_CLOSE int window = make_window(supervisor->job, error);
    return window >= 0 && start_server(supervisor, tasks, SUPERVISOR_SOCKET_FD, window, error) &&
           start_server(supervisor, files, window, -1, error) &&
           start_server(supervisor, commands, -1, -1, error);
}

static bool make_plan(struct supervisor *supervisor, GError **error)
{
    struct job *job = supervisor->job;
    if (!job_memory(job, &plan.memory, error))
        return false;
    plan.layout = job_layout(job, plan.memory.guest_mib);
    plan.kvm = (host_has_cpu_flag("/", "svm") || host_has_cpu_flag("/", "vmx")) &&
               access("/dev/kvm", F_OK) == 0;
    /* The secure processor goes through every page before the guest starts. */
    supervisor->deadline_ms =
        (int64_t)(job_number(job, "guest", "boot_timeout") + plan.memory.guest_mib / 1024) * 1000;
    if (!ask_allocation(job, supervisor->started_ms + supervisor->deadline_ms, error) ||
        (has_peers(job) && !peers_start(supervisor, error)))
        return false;
    return plan.kvm || job_is_emulated(job) ||
           fail(error,
                "%s needs an AMD processor with KVM, and this node has none; take it out of "
                "partition %s",
                job_protection(job), job_text(job, "job", "partition"));
}

bool sev_start(struct supervisor *supervisor, GError **error)
{
    const struct job *job = supervisor->job;
    gid_t group = 0;
    if (!make_plan(supervisor, error) || !guests_group(job, &group, error))
        return false;

    const char *channels = job_path(job, CHANNELS);
    if (mkdir(channels, 0700) || chown(channels, 0, group) || chmod(channels, 0710))
        return fail_errno(error, "can't make %s", channels);
    supervisor->console = open_channel(job, "console", error);
    if (supervisor->console < 0 || !start_servers(supervisor, error))
        return false;
    if (!start_part(supervisor, "hypervisor", "the guest's libvirt", run_hypervisor,
                    (int[]){is_sealed(job) ? SUPERVISOR_SOCKET_FD : -1, -1}, error))
        return false;
    supervisor->machine = supervisor->parts->pdata[supervisor->parts->len - 1];
    return true;
}
