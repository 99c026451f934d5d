/*
 * Sees every enclave that a task makes, however short its life.
 *
 * The driver keeps no count. So a seccomp filter holds up the two ioctls that begin and finish an
 * enclave, and nothing else. The first shows whether it is a debug enclave. The second is made from
 * here on the task's behalf, since only its result says that the processor accepted the enclave.
 */
#include "enter.h"

#include <asm/sgx.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "guest/channel/scope.h"

/* Each argument begins with the address of a structure: a SECS, and then a SIGSTRUCT. */
#define IOC_CREATE SGX_IOC_ENCLAVE_CREATE
#define IOC_INIT SGX_IOC_ENCLAVE_INIT
#define IOC_ISGX_INIT _IOW(SGX_MAGIC, 2, uint64_t[3])

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

constexpr int MAX_BEGUN = 256;

enum enclave_event { ENCLAVE_OTHER, ENCLAVE_STARTED, ENCLAVE_DEBUG_STARTED, ENCLAVE_DEBUG_REFUSED };

/*
 * A SIGSTRUCT may mask the debug bit out, so only the SECS tells. These are the latest production
 * enclaves that have been begun and not finished. After any other kind, one that is not among them
 * counts as a debug enclave.
 */
static struct {
    uint64_t production[MAX_BEGUN];
    size_t count;
    bool other;
} begun;

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(value, if_equal, if_not) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not)

int trap_enclaves()
{
    struct sock_filter code[] = {
        LOAD(arch),
        SKIP(AUDIT_ARCH_X86_64, 0, 6),
        LOAD(nr),
        SKIP(SYS_ioctl, 0, 4),
        LOAD(args[1]),
        SKIP(IOC_CREATE, 3, 0),
        SKIP(IOC_INIT, 2, 0),
        SKIP(IOC_ISGX_INIT, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog program = {COUNT_OF(code), code};
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    /* From Linux 5.19, a signal need not make the task repeat a call that was made for it. */
    int trap = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                            flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    return trap >= 0 ? trap : (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static pid_t process_of(pid_t thread)
{
    AUTO_FREE char *path = format_text("/proc/%d/status", thread);
    FILE *status = fopen(path, "re");
    if (!status)
        return thread;
    char line[256];
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "Tgid:", strlen("Tgid:")) == 0)
            thread = (pid_t)strtol(line + strlen("Tgid:"), nullptr, 10);
    fclose(status);
    return thread;
}

/* Our own descriptor for the call's open file, or -1 with errno set. */
static int borrow_file(const struct seccomp_notif *call)
{
    AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, process_of((pid_t)call->pid), 0);
    return process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, (int)call->data.args[0], 0);
}

static bool is_enclave_device(int fd)
{
    static const char *const devices[] = {ENCLAVE_DEVICES};
    struct stat open_file, device;
    for (size_t i = 0; i < COUNT_OF(devices) && fstat(fd, &open_file) == 0; i++)
        if (stat(devices[i], &device) == 0 && device.st_dev == open_file.st_dev &&
            device.st_ino == open_file.st_ino)
            return true;
    return false;
}

static bool peek(pid_t thread, uint64_t address, void *data, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
    struct iovec theirs = {(void *)address, size}, ours = {data, size};
    return process_vm_readv(thread, &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}

/* Copies the start of the structure that the call's argument points to. */
static bool read_structure(const struct seccomp_notif *call, void *data, size_t size)
{
    uint64_t address;
    return peek((pid_t)call->pid, call->data.args[2], &address, sizeof address) &&
           peek((pid_t)call->pid, address, data, size);
}

/* Names the call's enclave by its process and descriptor. Never 0. */
static uint64_t enclave_of(const struct seccomp_notif *call)
{
    return (uint64_t)process_of((pid_t)call->pid) << 32 | (uint32_t)call->data.args[0];
}

/* Returns whether it had been begun for production. */
static bool forget(uint64_t enclave)
{
    for (size_t i = 0; i < MAX_BEGUN; i++) {
        if (begun.production[i] == enclave) {
            begun.production[i] = 0;
            return true;
        }
    }
    return false;
}

static void begin(uint64_t enclave, bool for_production)
{
    forget(enclave);
    if (for_production)
        begun.production[begun.count++ % MAX_BEGUN] = enclave;
    else
        begun.other = true;
}

static enum enclave_event finish(uint64_t enclave)
{
    return forget(enclave) || !begun.other ? ENCLAVE_STARTED : ENCLAVE_DEBUG_STARTED;
}

static enum enclave_event decide(const struct seccomp_notif *call, bool allow_debug,
                                 struct seccomp_notif_resp *answer)
{
    uint32_t request = (uint32_t)call->data.args[1];
    uint64_t enclave = enclave_of(call);
    unsigned char structure[SIGSTRUCT_SIZE];
    AUTO_CLOSE int file = borrow_file(call);
    /* Another driver has the same numbers. A call that can't be looked at is dealt with below. */
    if (file >= 0 && !is_enclave_device(file))
        return ENCLAVE_OTHER;
    /* The oldest driver finds an enclave by the caller's address, so its word has to do. */
    if (request == IOC_ISGX_INIT)
        return file >= 0 ? finish(enclave) : ENCLAVE_OTHER;

    bool readable = file >= 0 && read_structure(call, structure, sizeof structure);
    if (request == IOC_CREATE) {
        bool for_production = readable && !(structure[SECS_ATTRIBUTES] & ATTRIBUTE_DEBUG);
        if (for_production || allow_debug) {
            begin(enclave, for_production);
            return ENCLAVE_OTHER;
        }
        *answer = (struct seccomp_notif_resp){.id = call->id, .error = readable ? -EPERM : -errno};
        return readable ? ENCLAVE_DEBUG_REFUSED : ENCLAVE_OTHER;
    }
    bool started =
        readable && ioctl(file, IOC_INIT, &(struct sgx_enclave_init){(uintptr_t)structure}) == 0;
    *answer = (struct seccomp_notif_resp){.id = call->id, .error = started ? 0 : -errno};
    return started ? finish(enclave) : ENCLAVE_OTHER;
}

static void warn_of_debug()
{
    static bool warned;
    if (!warned)
        dprintf(STDERR_FILENO, "tee: NOT PROTECTED: a debug enclave has started, and the host can "
                               "read it; sign the program for production\n");
    warned = true;
}

void serve_trap(int trap, bool allow_debug, int keeper)
{
    struct seccomp_notif call = {};
    if (ioctl(trap, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return;
    struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    enum enclave_event event = decide(&call, allow_debug, &answer);
    /* Told before the task goes on, and so before any task can end for want of an enclave. */
    if (event == ENCLAVE_STARTED)
        frame_send(keeper, FRAME_FACTS, "production=1", sizeof "production=1");
    if (event == ENCLAVE_DEBUG_STARTED) {
        frame_send(keeper, FRAME_FACTS, "debug=1", sizeof "debug=1");
        warn_of_debug();
    }
    if (event == ENCLAVE_DEBUG_REFUSED)
        dprintf(STDERR_FILENO,
                "tee: a debug enclave was refused, since the host could read it and "
                "the job has a sensitivity level; sign the program for production\n");
    ioctl(trap, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
