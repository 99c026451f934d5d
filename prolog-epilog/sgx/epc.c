#include "epc.h"

#include <glib.h>

uint64_t epc_bytes(const char *root)
{
    g_autofree char *folder = g_build_filename(root, "sys/devices/system/node", nullptr);
    g_autoptr(GDir) nodes = g_dir_open(folder, 0, nullptr);
    uint64_t total = 0;
    for (const char *node; nodes && (node = g_dir_read_name(nodes));) {
        g_autofree char *path = g_build_filename(folder, node, "x86/sgx_total_bytes", nullptr);
        g_autofree char *text = nullptr;
        if (g_file_get_contents(path, &text, nullptr, nullptr))
            total += g_ascii_strtoull(text, nullptr, 10);
    }
    return total;
}
