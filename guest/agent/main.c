/* The way from the kernel's start to the first task. */
#include "agent.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "encryption.h"
#include "guest/channel/release.h"
#include "guest/channel/router.h"
#include "guest/channel/scope.h"

constexpr int MAX_OPEN_FILES = 1024 * 1024;
constexpr int KLOG_READ_ALL = 3;
constexpr int KLOG_SIZE = 10;

RELEASE_STAMP("");

static void start_system()
{
    umask(0);
    mount_new("devtmpfs", "/dev", 0, "mode=755");
    mount_new("proc", "/proc", MS_NODEV | MS_NOEXEC, nullptr);
    mount_new("sysfs", "/sys", MS_NODEV | MS_NOEXEC, nullptr);
    /* Our children inherit these; a task takes its own. */
    write_text("/proc/self/oom_score_adj", "-1000");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_OPEN_FILES, MAX_OPEN_FILES});
    /* The kernel would run the host's modprobe, as root, for modules that aren't there. */
    write_text("/proc/sys/kernel/modprobe", "\n");
    /* Programs reserve far more than they use. The node allows that by its own, larger, memory. */
    write_text("/proc/sys/vm/overcommit_memory", "1");
    /* In the working folder, a core dump would hand the host all of the task's memory. */
    write_text("/proc/sys/kernel/core_pattern", PRIVATE_TMP "/core.%e.%p");
    load_modules(".");
    window_prepare();
}

/* The frame's data outlives `in`. */
static struct frame receive_setup(int port, struct buffer *in)
{
    uint32_t version = PROTOCOL_VERSION;
    struct frame clock, setup;
    struct timespec now;
    if (!frame_send(port, FRAME_HELLO, &version, sizeof version) ||
        !frame_receive(port, in, &clock) || clock.type != FRAME_CLOCK)
        fail("the supervisor did not answer");
    clock_settime(CLOCK_REALTIME, memcpy(&now, clock.data, sizeof now));
    if (!frame_receive(port, in, &setup) || setup.type != FRAME_SETUP)
        fail("the supervisor did not describe the job");
    setup.data = memcpy(or_abort(malloc(setup.size)), setup.data, setup.size);
    return setup;
}

static bool encrypted;

static void require_encryption(const char *protection)
{
    int size = klogctl(KLOG_SIZE, nullptr, 0);
    AUTO_FREE char *log = or_abort(calloc(1, size > 0 ? size + 1 : 1));
    if (klogctl(KLOG_READ_ALL, log, size) < 0 || !encryption_active(log, protection))
        fail("its kernel does not report %s as active", protection);
    encrypted = true;
}

/* Settings of the host's kernel that programs notice, as "PATH\nVALUE". */
static void copy_settings(const struct frame *setup)
{
    for (const char *setting = nullptr; (setting = field_get(setup, "setting", setting));) {
        size_t path_length = strcspn(setting, "\n");
        AUTO_FREE char *path = strndup(setting, path_length);
        write_text(path, setting + path_length + 1);
    }
}

static pid_t start_command_router()
{
    AUTO_CLOSE int port = open_port(PORT_COMMANDS);
    AUTO_CLOSE int listener = unix_listen(COMMAND_SOCKET);
    pid_t child = listener < 0 ? -1 : fork();
    if (child < 0)
        fail("can't start the router for Slurm commands: %m");
    if (child > 0)
        return child;
    signal(SIGPIPE, SIG_IGN);
    set_nonblocking(port);
    struct router router = {.port = port, .listener = listener, .window = -1};
    while (router_step(&router, -1, -1) == ROUTER_OK) {
    }
    _exit(1);
}

/* Software emulation boots on one CPU; guest.xml says why. */
static void start_other_cpus()
{
    for (unsigned cpu = 1;; cpu++) {
        AUTO_FREE char *path = format_text("/sys/devices/system/cpu/cpu%u/online", cpu);
        if (write_text(path, "1"))
            continue;
        if (errno != ENOENT)
            fail("can't start CPU %u: %m", cpu);
        return;
    }
}

static void report_ready(int port, int64_t kernel_ms)
{
    struct buffer facts = {};
    field_put(&facts, "kernel_ms", "%" PRId64, kernel_ms);
    field_put(&facts, "encrypted", "%d", encrypted);
    frame_send(port, FRAME_FACTS, facts.data, buffer_size(&facts));
    frame_send(port, FRAME_READY, nullptr, 0);
    buffer_free(&facts);
}

int main(int argc, char **argv)
{
    if (argc > 0 && strcmp(argv[0], "/init") != 0)
        return run_host_command(argv);

    int64_t kernel_ms = monotonic_ms();
    start_system();
    int port = open_port(PORT_TASKS);
    report_failures_to(port);
    struct buffer in = {};
    struct frame setup = receive_setup(port, &in);
    if (strcmp(setup_text(&setup, "protection"), "emulated") != 0)
        require_encryption(setup_text(&setup, "protection"));
    copy_settings(&setup);
    start_network(&setup, port);
    if (field_get(&setup, "scratch", nullptr))
        open_scratch();
    cgroups_start(setup_number(&setup, "memory_mib"));
    pid_t helpers[2];
    helpers[0] = enter_host_root(&setup, open_port(PORT_FILES));
    helpers[1] = start_command_router();
    if (field_get(&setup, "mesh", nullptr))
        meet_peers(port, &in);
    if (!encrypted)
        start_other_cpus();
    report_ready(port, kernel_ms);
    serve_tasks(port, &in, &setup, helpers);
    fail("the supervisor broke off");
}
