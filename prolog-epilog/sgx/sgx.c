/* Starts an SGX job's parts, after a small root step. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "epc.h"
#include "guest/channel/router.h"
#include "guest/channel/scope.h"
#include "keeper.h"
#include "prolog-epilog/sev/sev.h"

#define IN_SHARE(name) JOB_CONTAINER "/" SHARE "/" name
#define PROXY_SOCKET JOB_CONTAINER "/proxy"

static bool run_keeper(const struct part_context *context, GError **error)
{
    uint64_t epc = epc_bytes("/");
    if (epc > 0)
        report_fact(context, "epc_bytes", epc);
    struct keeper keeper = {.job = context->job,
                            .state = job_path(context->job, JOB_CONTAINER),
                            .memory_mib = job_number(context->job, "job", "memory_mib"),
                            .listener = context->fds[0],
                            .link = context->link};
    return become_user(context->job, error) && keep_container(&keeper, error);
}

/* Does for a container's Slurm commands what the agent does for a guest's. */
static bool run_router(const struct part_context *context, GError **error)
{
    if (!become_user(context->job, error))
        return false;
    struct router router = {.listener = context->fds[0], .port = context->fds[1], .window = -1};
    set_nonblocking(router.port);
    while (router_step(&router, -1, -1) == ROUTER_OK) {
    }
    router_free(&router);
    return true;
}

/* So the device itself can stay closed to users, and jobs elsewhere can't take reserved EPC. */
static bool grant_devices(const struct job *job, GError **error)
{
    static const char *const devices[] = {ENCLAVE_DEVICES};
    bool any = false;
    for (size_t i = 0; i < G_N_ELEMENTS(devices); i++) {
        struct stat real;
        if (stat(devices[i], &real))
            continue;
        any = true;
        g_autofree char *copy = g_strdup_printf("%s/device%zu", job_path(job, JOB_CONTAINER), i);
        if (S_ISCHR(real.st_mode) && (mknod(copy, S_IFCHR | 0600, real.st_rdev) ||
                                      chown(copy, job_number(job, "job", "uid"), 0) ||
                                      mount(copy, devices[i], nullptr, MS_BIND, nullptr)))
            return fail_errno(error, "can't grant %s to the job", devices[i]);
    }
    return any || fail(error, "there is no SGX device, %s; turn SGX on in the node's firmware",
                       devices[0]);
}

/* The mounts go with the supervisor, so root never has to remove what the engine wrote. */
static bool make_state(const struct job *job, GError **error)
{
    const char *state = job_path(job, JOB_CONTAINER), *proc = job_path(job, IN_SHARE(SHARED_PROC));
    if (unshare(CLONE_NEWNS) || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) ||
        mkdir(state, 0) || mount("tmpfs", state, "tmpfs", MS_NOSUID, "mode=700,size=100%") ||
        g_mkdir_with_parents(proc, 0700) ||
        mount("/proc", proc, nullptr, MS_BIND | MS_REC, nullptr) ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr))
        return fail_errno(error, "can't make the engine's mount namespace");
    return true;
}

bool sgx_start(struct supervisor *supervisor, GError **error)
{
    const struct job *job = supervisor->job;
    if (!make_state(job, error) || !grant_devices(job, error))
        return false;
    AUTO_CLOSE int proxy = unix_listen(job_path(job, PROXY_SOCKET));
    AUTO_CLOSE int port = unix_connect(job_path(job, PROXY_SOCKET));
    AUTO_CLOSE int commands = unix_listen(job_path(job, IN_SHARE(SHARED_COMMANDS)));
    if (proxy < 0 || port < 0 || commands < 0)
        return fail_errno(error, "can't make the sockets for Slurm commands");
    /* From the inside out: root touches nothing in a folder once it is the user's. */
    static const char *const owned[] = {IN_SHARE(SHARED_COMMANDS), IN_SHARE(""), JOB_CONTAINER};
    for (size_t i = 0; i < G_N_ELEMENTS(owned); i++)
        if (chown(job_path(job, owned[i]), job_number(job, "job", "uid"),
                  job_number(job, "job", "gid")))
            return fail_errno(error, "can't hand %s over", job_path(job, owned[i]));
    return start_part(supervisor, "container", "the keeper of the container", run_keeper,
                      (int[]){SUPERVISOR_SOCKET_FD, -1}, error) &&
           start_part(supervisor, "router", "the router for Slurm commands", run_router,
                      (int[]){commands, port, -1}, error) &&
           start_part(supervisor, "commands", "the proxy for Slurm commands", run_commands,
                      (int[]){proxy, -1}, error);
}
