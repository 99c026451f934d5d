#include "epc.h"

#include <glib.h>

uint64_t epc_bytes(const char *root)
{
    g_autofree char *folder = g_build_filename(root, "sys/devices/system/node", NULL);
    g_autoptr(GDir) nodes = g_dir_open(folder, 0, NULL);
    uint64_t total = 0;
    for (const char *node; nodes && (node = g_dir_read_name(nodes));) {
        g_autofree char *path = g_build_filename(folder, node, "x86/sgx_total_bytes", NULL);
        g_autofree char *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL))
            total += g_ascii_strtoull(text, NULL, 10);
    }
    return total;
}
