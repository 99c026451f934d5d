/* Boots the guest through a libvirt driver embedded in this process, and waits for QEMU's end. */
#include "sev.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "domain.h"
#include "guest/channel/scope.h"
#include "prolog-epilog/sealed/launch.h"

/* What QEMU can do changes with a reboot, and with emulation, under which it gets no /dev/sev. */
#define CAPABILITY_CACHE TEE_RUNDIR "/qemu-capabilities"
#define EMULATED_CACHE CAPABILITY_CACHE "-emulated"
#define DRIVER_SETTINGS                                                                            \
    "stdio_handler = \"file\"\nsecurity_driver = \"none\"\nnamespaces = []\nmax_core = 0\n"        \
    "user = \"+%u\"\ngroup = \"+%u\"\ndynamic_ownership = 0\nremember_owner = 0\n"

struct hypervisor {
    const struct part_context *context;
    const char *root;
    int cache;
    char *cache_copy, *cached;
    virConnect *connection;
    virDomain *domain;
    GAsyncQueue *ends; /* of texts that say how the guest ended */
};

static bool fail_libvirt(GError **error, const char *what)
{
    return fail(error, "%s: %s", what, virGetLastErrorMessage());
}

static bool put_file(const char *path, const char *text, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_mkdir_with_parents(folder, 0700);
    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, error);
}

/*
 * Probing QEMU takes libvirt longer than starting it, so jobs share the result. libvirt probes
 * again if it is damaged or out of date. The cache is root's: this process opens it while it still
 * is root, and closes it before any guest runs.
 */
static void borrow_cache(struct hypervisor *hypervisor)
{
    flock(hypervisor->cache, LOCK_SH);
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(hypervisor->cache, FALSE, nullptr);
    if (file && g_mapped_file_get_length(file) > 0) {
        hypervisor->cached =
            g_strndup(g_mapped_file_get_contents(file), g_mapped_file_get_length(file));
        put_file(hypervisor->cache_copy, hypervisor->cached, nullptr);
    }
    flock(hypervisor->cache, LOCK_UN);
}

static void return_cache(struct hypervisor *hypervisor)
{
    AUTO_CLOSE int cache = steal_fd(&hypervisor->cache);
    g_autofree char *probed = nullptr;
    if (g_file_get_contents(hypervisor->cache_copy, &probed, nullptr, nullptr) &&
        g_strcmp0(probed, hypervisor->cached) != 0 && flock(cache, LOCK_EX) == 0 &&
        ftruncate(cache, 0) == 0)
        write_all(cache, probed, strlen(probed));
}

static void *run_events(void *unused)
{
    while (virEventRunDefaultImpl() == 0) {
    }
    return unused;
}

static int on_lifecycle(virConnect *, virDomain *, int event, int detail, void *ends)
{
    if (event == VIR_DOMAIN_EVENT_STOPPED)
        g_async_queue_push(ends, detail == VIR_DOMAIN_EVENT_STOPPED_FAILED
                                     ? "the guest's QEMU was killed, or crashed"
                                     : "the guest stopped");
    return 0;
}

static bool open_driver(struct hypervisor *hypervisor, GError **error)
{
    g_autofree char *settings = g_build_filename(hypervisor->root, "etc/qemu.conf", nullptr);
    g_autofree char *root = g_uri_escape_string(hypervisor->root, "/", FALSE);
    g_autofree char *uri = g_strconcat("qemu:///embed?root=", root, nullptr);
    g_autofree char *text = g_strdup_printf(DRIVER_SETTINGS, getuid(), getgid());
    if (!put_file(settings, text, error))
        return false;
    /* libvirt would probe every QEMU on the PATH, and read settings from the user's home. */
    static const char *const folders[] = {"PATH", "HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME",
                                          "XDG_RUNTIME_DIR"};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        g_setenv(folders[i], hypervisor->root, TRUE);
    if (virInitialize() || virEventRegisterDefaultImpl())
        return fail_libvirt(error, "can't start libvirt");
    g_thread_unref(g_thread_new("events", run_events, nullptr));
    hypervisor->connection = virConnectOpen(uri);
    hypervisor->ends = g_async_queue_new();
    if (!hypervisor->connection ||
        virConnectDomainEventRegister(hypervisor->connection, on_lifecycle, hypervisor->ends,
                                      nullptr))
        return fail_libvirt(error, "can't start libvirt's QEMU driver");
    return true;
}

static bool check_readable(const char *folder, const char *name, const char *remedy, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, nullptr);
    return !*path || access(path, R_OK) == 0 ||
           fail(error, "can't read %s: %s; %s", path, g_strerror(errno), remedy);
}

static char *describe_domain(const struct hypervisor *hypervisor, GError **error)
{
    const struct job *job = hypervisor->context->job;
    struct domain_request request = {
        .name = "tee",
        .templates = job_text(job, "guest", "templates"),
        .qemu = job_text(job, "guest", "qemu"),
        .image = job_text(job, "guest", "image"),
        .firmware = job_text(job, "guest", "firmware"),
        .channels = job_path(job, CHANNELS),
        .scratch = job_number(job, "allocation", "scratch_mib") ? job_path(job, SCRATCH) : nullptr,
        .layout = plan.layout,
        .memory_mib = plan.memory.guest_mib,
        .kvm = plan.kvm,
        .amd = __builtin_cpu_is("amd"),
        .exclusive = job_flag(job, "allocation", "exclusive"),
        .network = job_flag(job, "guest", "network"),
        .protection = job_is_emulated(job) ? nullptr : job_protection(job),
    };
    if (is_sealed(job) && !sealed_request(job, &request, error))
        return nullptr;
    const char *rebuild = is_sealed(job) ? "run `stee image sealed`" : "run `stee image build`";
    if (!check_readable(request.image, "vmlinuz", rebuild, error) ||
        !check_readable(request.image, "initrd.img", rebuild, error) ||
        !check_readable(request.firmware, nullptr,
                        is_sealed(job) ? "run `stee image sealed` with --firmware"
                                       : "install it, or set firmware in tee.conf",
                        error))
        return nullptr;
    /* Also under emulation, since this is what makes libvirt probe. */
    AUTO_FREE char *capabilities = virConnectGetDomainCapabilities(
        hypervisor->connection, request.qemu, "x86_64", "q35", plan.kvm ? "kvm" : "qemu", 0);
    if (!capabilities) {
        fail_libvirt(error, "libvirt can't use this node's QEMU");
        return nullptr;
    }
    request.capabilities = capabilities;
    return domain_xml(&request, error);
}

/* A guest that keeps its cores while it waits would keep them from the job that suspended it. */
static void *follow_suspension(void *argument)
{
    const struct hypervisor *hypervisor = argument;
    struct buffer in = {};
    for (struct frame frame; frame_receive(hypervisor->context->link, &in, &frame);)
        if (frame.type == FRAME_FREEZE)
            (frame.data[0] ? virDomainSuspend : virDomainResume)(hypervisor->domain);
    buffer_free(&in);
    return nullptr;
}

bool run_hypervisor(const struct part_context *context, GError **error)
{
    const struct job *job = context->job;
    const char *cache = job_is_emulated(job) ? EMULATED_CACHE : CAPABILITY_CACHE;
    g_autofree char *key =
        g_compute_checksum_for_string(G_CHECKSUM_SHA256, job_text(job, "guest", "qemu"), -1);
    g_autofree char *copy =
        g_strdup_printf("%s/cache/qemu/capabilities/%s.xml", job_path(job, PRIVATE), key);
    static struct hypervisor hypervisor; /* a thread outlives this function */
    hypervisor = (struct hypervisor){.context = context,
                                     .root = job_path(job, PRIVATE),
                                     .cache = open(cache, O_RDWR | O_CREAT | O_CLOEXEC, 0600),
                                     .cache_copy = copy};
    if (!isolate_hypervisor(job, error))
        return false;
    borrow_cache(&hypervisor);
    if (!open_driver(&hypervisor, error))
        return false;
    g_autofree char *xml = describe_domain(&hypervisor, error);
    return_cache(&hypervisor);
    if (!xml)
        return false;
    report_time(context, "driver_ms");

    hypervisor.domain =
        is_sealed(job) ? sealed_create(hypervisor.connection, xml)
                       : virDomainCreateXML(hypervisor.connection, xml, VIR_DOMAIN_START_PAUSED);
    if (!hypervisor.domain)
        return fail_libvirt(error, "libvirt can't start the guest");
    if (!open_ports(job, hypervisor.domain, error))
        return false;
    if (virDomainResume(hypervisor.domain))
        return fail_libvirt(error, "libvirt can't start the guest");
    report_time(context, "running_ms");
    g_thread_unref(g_thread_new("suspension", follow_suspension, &hypervisor));
    return fail(error, "%s", (const char *)g_async_queue_pop(hypervisor.ends));
}
