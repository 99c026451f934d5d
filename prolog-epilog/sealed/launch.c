#include "launch.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/sev/sev.h"

constexpr int FIRST_SLOT = 4;

struct carrier_request {
    unsigned char manifest_digest[32];
    unsigned char disk_scratch;
};

union descriptors {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_PARTS * sizeof(int))];
};

static struct {
    int connection;
    int disks[MAX_PARTS];
    size_t disk_count;
} carrier;

/* The job's user may have sent anything, and QEMU must get only files to read. */
static bool receive_request(struct carrier_request *request)
{
    union descriptors control = {};
    struct msghdr message = {.msg_iov = &(struct iovec){request, sizeof *request},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    carrier.connection = accept4(SUPERVISOR_SOCKET_FD, nullptr, nullptr, SOCK_CLOEXEC);
    if (recvmsg(carrier.connection, &message, MSG_CMSG_CLOEXEC) != sizeof *request ||
        (message.msg_flags & MSG_CTRUNC) || control.header.cmsg_type != SCM_RIGHTS)
        return false;
    carrier.disk_count = MIN((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int), MAX_PARTS);
    memcpy(carrier.disks, CMSG_DATA(&control.header), carrier.disk_count * sizeof(int));
    for (size_t i = 0; i < carrier.disk_count; i++) {
        struct stat file;
        if (fstat(carrier.disks[i], &file) || !S_ISREG(file.st_mode) ||
            (fcntl(carrier.disks[i], F_GETFL) & (O_ACCMODE | O_PATH)) != O_RDONLY)
            return false;
    }
    return true;
}

/* Rows of a disk's name and PCI slot. The guest's kernel names disks in the order of their slots.
 */
static char *disk_table(size_t first, size_t count)
{
    GString *table = g_string_new("");
    for (size_t i = first; i < first + count; i++)
        g_string_append_printf(table, "vd%c %zu\n", (char)('a' + i), FIRST_SLOT + i);
    return g_string_free(table, FALSE);
}

static bool describe(struct domain_request *request, const struct carrier_request *asked,
                     size_t disk_count, GError **error)
{
    if (asked->disk_scratch && !request->scratch)
        return fail(error, "the bundle was packed with --disk-scratch; submit it with --tmp=SIZE");
    g_autofree char *cmdline_file = g_build_filename(request->image, "cmdline", nullptr);
    char *cmdline, *firmware = g_build_filename(request->image, "firmware.fd", nullptr);
    if (!g_file_get_contents(cmdline_file, &cmdline, nullptr, nullptr))
        return fail(error,
                    "this site has no system image for sealed jobs in %s; "
                    "the administrator makes one with `stee image sealed`",
                    request->image);
    if (access(firmware, F_OK)) {
        if (request->protection)
            return fail(error, "%s is for emulation only; run `stee image sealed --firmware`",
                        request->image);
        *firmware = '\0';
    }
    request->firmware = firmware;
    request->sealed = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(request->sealed, "cmdline", cmdline);
    g_hash_table_insert(request->sealed, "emulated", request->protection ? "" : "yes");
    g_hash_table_insert(request->sealed, "sealed_cpu_mode",
                        request->protection ? "host-passthrough" : "custom");
    g_hash_table_insert(request->sealed, "host_data",
                        g_base64_encode(asked->manifest_digest, sizeof asked->manifest_digest));
    g_hash_table_insert(request->sealed, "parts", disk_table(0, disk_count));
    g_hash_table_insert(request->sealed, "scratch_disks",
                        disk_table(disk_count, asked->disk_scratch ? 1 : 0));
    return true;
}

bool sealed_request(const struct job *job, struct domain_request *request, GError **error)
{
    struct carrier_request asked;
    if (!receive_request(&asked))
        return fail(error, "the sealed job's carrier sent a malformed request");
    request->image = job_text(job, "guest", "sealed_image");
    request->network = has_peers(job);
    return describe(request, &asked, carrier.disk_count, error);
}

bool sealed_example(struct domain_request *request, GError **error)
{
    struct carrier_request asked = {.manifest_digest = "an example",
                                    .disk_scratch = request->scratch != nullptr};
    request->network = false;
    return describe(request, &asked, 2, error);
}

virDomain *sealed_create(virConnect *connection, const char *xml)
{
    write_all(carrier.connection, xml, strlen(xml));
    close(carrier.connection);
    /* Only a domain that is defined can be given descriptors. */
    virDomain *domain = virDomainDefineXML(connection, xml);
    for (size_t i = 0; domain && i < carrier.disk_count; i++) {
        g_autofree char *group = g_strdup_printf("part-%zu", i);
        if (virDomainFDAssociate(domain, group, 1, &carrier.disks[i], 0))
            return nullptr;
    }
    return domain && virDomainCreateWithFlags(domain, VIR_DOMAIN_START_PAUSED) == 0 ? domain
                                                                                    : nullptr;
}
