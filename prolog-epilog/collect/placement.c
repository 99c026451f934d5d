#include "placement.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "figures.h"
#include "usage.h"

#define FIGURE "guest.numa_bytes"
constexpr int MAX_NODES = 1024;
/* QEMU's own memory is in the sample too. */
constexpr int TOLERATED_MIB = 96;
constexpr int TOLERATED_PERCENT = 10;

struct placement {
    const char *source;
    uint64_t total, bytes[MAX_NODES];
};

/* Both of the kernel's files have lines such as "... N0=12 N1=14 ...". */
static void add_line(struct placement *placement, const char *line, uint64_t unit)
{
    for (const char *at = line; (at = strstr(at, " N")); at += 2) {
        char *end;
        uint64_t node = g_ascii_strtoull(at + 2, &end, 10);
        if (*end != '=' || end == at + 2 || node >= MAX_NODES)
            continue;
        uint64_t bytes = g_ascii_strtoull(end + 1, nullptr, 10) * unit;
        placement->bytes[node] += bytes;
        placement->total += bytes;
    }
}

/* The cgroup also holds libvirt and the file server, whose memory is not interleaved. */
static char *find_qemu(const char *cgroup, const char *proc)
{
    g_autoptr(GArray) processes = members_of(cgroup, "cgroup.procs");
    for (guint i = 0; i < processes->len; i++) {
        g_autofree char *folder =
            g_strdup_printf("%s/%ld", proc, g_array_index(processes, long, i));
        g_autofree char *name = text_of(folder, "comm");
        if (name && g_str_has_prefix(name, "qemu"))
            return g_steal_pointer(&folder);
    }
    return nullptr;
}

static void add_mapped(struct placement *placement, const char *qemu)
{
    g_autofree char *maps = text_of(qemu, "numa_maps");
    char *rest = maps;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *size = strstr(line, " kernelpagesize_kB=");
        bool is_library =
            strstr(line, " file=") && !strstr(line, " file=/memfd:") && !strstr(line, " huge ");
        if (size && !is_library)
            add_line(placement, line, g_ascii_strtoull(strchr(size, '=') + 1, nullptr, 10) * 1024);
    }
}

/* SEV-SNP's private memory is in no mapping. The cgroup has it as unevictable. */
static void add_private(struct placement *placement, const char *cgroup)
{
    g_autofree char *stat = text_of(cgroup, "memory.numa_stat");
    char *rest = stat;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (g_str_has_prefix(line, "unevictable "))
            add_line(placement, line, 1);
        else if (g_str_has_prefix(line, "unevictable="))
            add_line(placement, line, sysconf(_SC_PAGESIZE)); /* cgroup v1 */
    }
}

static bool is_listed(const GArray *nodes, unsigned node)
{
    for (guint i = 0; i < nodes->len; i++)
        if (g_array_index(nodes, unsigned, i) == node)
            return true;
    return false;
}

void placement_sample(const char *cgroup, const char *proc, const GArray *nodes, GKeyFile *figures)
{
    g_autofree char *qemu = find_qemu(cgroup, proc);
    if (!qemu)
        return;
    struct placement mapped = {.source = "numa_maps"}, private = {.source = "cgroup"};
    add_mapped(&mapped, qemu);
    add_private(&private, cgroup);
    const struct placement *best = private.total > mapped.total ? &private : &mapped;
    if (best->total <= g_key_file_get_uint64(figures, NOTES, "placed_bytes", nullptr))
        return;
    g_key_file_set_uint64(figures, NOTES, "placed_bytes", best->total);
    g_key_file_remove_group(figures, FIGURE, nullptr);
    for (unsigned node = 0; node < MAX_NODES; node++) {
        if (best->bytes[node] == 0 && !is_listed(nodes, node))
            continue;
        g_autofree char *name = g_strdup_printf("%u", node);
        figure_set_part(figures, FIGURE, name, best->bytes[node], best->source);
    }
}

char *placement_warning(GKeyFile *figures, const struct layout *layout, uint64_t guest_mib)
{
    uint64_t mib[MAX_NUMA_NODES];
    for (unsigned node = 0; node < MAX_NUMA_NODES; node++) {
        g_autofree char *name = g_strdup_printf("%u", node);
        mib[node] = g_key_file_get_uint64(figures, FIGURE, name, nullptr) >> 20;
    }
    uint64_t misplaced = layout_misplaced_mib(layout, mib);
    if (misplaced <= TOLERATED_MIB + guest_mib * TOLERATED_PERCENT / 100)
        return nullptr;
    return g_strdup_printf("tee: %" PRIu64 " of the guest's %" PRIu64 " MiB are not on the NUMA "
                           "nodes that --tee-numa=%s gives them, so the job may run slowly; those "
                           "nodes may be short of free memory\n",
                           misplaced, guest_mib, layout->policy);
}
