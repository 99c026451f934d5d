/* The container's one process. It has the user's rights, and sees the image as tasks will. */
#include "enter.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>

#include "guest/channel/program.h"
#include "guest/channel/scope.h"

#define SIGSTRUCT_HEADER "\x06\0\0\0\xe1\0\0\0\0\0\x01\0\0\0\0"

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool has_scone()
{
    return exists("/opt/scone/lib/ld-scone-x86_64.so.1") || exists("/etc/sgx-musl.conf");
}

/* SCONE does not document where a program keeps its signature, so this is the image's word. */
static bool scone_is_for_production()
{
    const char *value = getenv("SCONE_PRODUCTION");
    return (value && *value && strcmp(value, "0") != 0) || exists("/etc/scone-production");
}

static bool has_gramine()
{
    AUTO_FREE char *loader = search_path("gramine-sgx");
    return loader || exists("/gramine/meson_build_output/bin/gramine-sgx");
}

static bool is_production_signature(const char *path)
{
    unsigned char bytes[SIGSTRUCT_SIZE];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return read(fd, bytes, sizeof bytes) == sizeof bytes &&
           memcmp(bytes, SIGSTRUCT_HEADER, sizeof SIGSTRUCT_HEADER) == 0 &&
           !(bytes[SIGSTRUCT_ATTRIBUTES] & ATTRIBUTE_DEBUG);
}

static bool gramine_is_for_production()
{
    glob_t found;
    bool all = glob("/gramine/app_files/*.sig", 0, nullptr, &found) == 0;
    for (size_t i = 0; all && i < found.gl_pathc; i++)
        all = is_production_signature(found.gl_pathv[i]);
    globfree(&found);
    return all;
}

static void examine_image(struct buffer *out)
{
    static const struct {
        const char *name;
        bool (*is_present)(), (*is_for_production)();
    } runtimes[] = {
        {"scone", has_scone, scone_is_for_production},
        {"gramine", has_gramine, gramine_is_for_production},
    };
    for (size_t i = 0; i < COUNT_OF(runtimes); i++) {
        if (!runtimes[i].is_present())
            continue;
        field_put(out, "runtime", "%s", runtimes[i].name);
        if (runtimes[i].is_for_production())
            field_put(out, "production", "1");
        break;
    }
    static const char *const devices[] = {ENCLAVE_DEVICES};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        AUTO_CLOSE int device = open(devices[i], O_RDWR | O_CLOEXEC);
        if (device >= 0)
            field_put(out, "device", "%s", devices[i]);
    }
    for (char **variable = environ; *variable; variable++)
        field_put(out, "env", "%s", *variable);
}

void hold(uid_t user, gid_t group)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    /* Ones that the user can join whatever the engine made, and has the usual ids in. */
    if (!make_namespaces(user, group))
        refuse("can't make a user namespace in the container: %m");
    if (mount(SHARE_MOUNT "/" SHARED_PROC, "/proc", nullptr, MS_BIND | MS_REC, nullptr))
        refuse("can't give the container its /proc: %m");
    int namespaces[] = {[USER_NAMESPACE] = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC),
                        [MOUNT_NAMESPACE] = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)};
    struct buffer found = {};
    field_put(&found, "examined", "1"); /* a frame of fields can't be empty */
    examine_image(&found);
    int keeper = unix_connect(SHARE_MOUNT "/" SHARED_SOCKET);
    if (keeper < 0 || !send_fds(keeper, namespaces, NAMESPACES) ||
        !frame_send(keeper, FRAME_SETUP, found.data, buffer_size(&found)))
        refuse("can't hand the container over: %m");
    /* The engine keeps the image mounted for as long as this process lives. */
    read_all(keeper, &(char){}, 1);
    _exit(0);
}
