/* The guest's kernel: its drivers, its port and its secure processor. */
#include "stage.h"

#include <cpuid.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/sev-guest.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "guest/channel/scope.h"
#include "guest/system/modules.h"

constexpr int MAX_OPEN_FILES = 1024 * 1024;
constexpr int REPORT_IN_RESPONSE = 32;

/* The kernel adds this device from the SEV status register, which the host can't falsify. */
static bool has_secure_processor()
{
    return access("/sys/devices/platform/sev-guest", F_OK) == 0;
}

static void set_kernel(const char *path, const char *value)
{
    if (!write_text(path, value))
        give_up("can't set %s: %s", path, strerror(errno));
}

void load_modules(const char *group)
{
    AUTO_FREE char *pattern = format_text("/modules/*-%s-*.ko", group);
    AUTO_FREE char *failure = insert_modules(pattern);
    if (failure)
        give_up("%s", failure);
}

/* There is one, and it appears a moment after its driver. The supervisor keeps the deadline. */
static int open_port()
{
    for (int fd = -1;; usleep(1000)) {
        glob_t ports;
        if (glob("/dev/vport*p1", 0, nullptr, &ports))
            continue;
        fd = open(ports.gl_pathv[0], O_RDWR | O_CLOEXEC);
        globfree(&ports);
        if (fd >= 0)
            return fd;
    }
}

void machine_start()
{
    must(mount("dev", "/dev", "devtmpfs", MS_NOSUID, nullptr) == 0 &&
             mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV, nullptr) == 0 &&
             mount("sys", "/sys", "sysfs", MS_NOSUID | MS_NODEV | MS_RDONLY, nullptr) == 0,
         "mount the kernel's folders");
    /* There is no console, so the standard descriptors may be closed. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(open("/dev/null", O_RDWR), fd);
    set_kernel("/proc/sys/kernel/modprobe", "\n");
    load_modules("port");
    port_use(open_port());
    load_modules("base");
    if (has_secure_processor())
        load_modules("snp");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_OPEN_FILES, MAX_OPEN_FILES});
    network_loopback();
}

bool machine_report(const unsigned char *report_data, unsigned char *report)
{
    if (!has_secure_processor())
        return false;
    struct snp_report_req request = {.vmpl = 0};
    struct snp_report_resp response = {};
    struct snp_guest_request_ioctl call = {
        .msg_version = 1, .req_data = (uintptr_t)&request, .resp_data = (uintptr_t)&response};
    memcpy(request.user_data, report_data, sizeof request.user_data);
    AUTO_CLOSE int device = open("/dev/sev-guest", O_RDWR | O_CLOEXEC);
    must(device >= 0 && ioctl(device, SNP_GET_REPORT, &call) == 0, "get an attestation report");
    uint32_t status_and_size[2];
    memcpy(status_and_size, response.data, sizeof status_and_size);
    if (status_and_size[0] != 0 || status_and_size[1] != REPORT_SIZE)
        give_up("the secure processor gave no report: status %u", status_and_size[0]);
    memcpy(report, response.data + REPORT_IN_RESPONSE, REPORT_SIZE);
    return true;
}

json_t *machine_shape()
{
    unsigned signature = 0, ignored[3];
    __get_cpuid(1, &signature, &ignored[0], &ignored[1], &ignored[2]);
    return json_pack("{sI sI}", "vcpus", (json_int_t)sysconf(_SC_NPROCESSORS_CONF), "cpu_signature",
                     (json_int_t)signature);
}

void machine_lock()
{
    static const char *const settings[][2] = {
        {"/proc/sys/kernel/modules_disabled", "1"},
        {"/proc/sys/kernel/kexec_load_disabled", "1"},
        {"/proc/sys/kernel/unprivileged_bpf_disabled", "1"},
        {"/proc/sys/kernel/dmesg_restrict", "1"},
        {"/proc/sys/kernel/sysrq", "0"},
        {"/proc/sys/user/max_user_namespaces", "0"},
        {"/proc/sys/vm/oom_dump_tasks", "0"},
        /* The kernel counts OOM kills, and not the allocations that it refuses. */
        {"/proc/sys/vm/overcommit_memory", "1"},
    };
    if (has_secure_processor())
        must(syscall(SYS_delete_module, "sev_guest", O_NONBLOCK) == 0, "unload the report driver");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        set_kernel(settings[i][0], settings[i][1]);
}
