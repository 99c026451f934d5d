/*
 * count_calls CGROUP [SYMBOL]: counts EPC faults as the collector does, or with another function
 * standing in for the reload. It prints a line once it counts, and the figures when stdin ends.
 */
#include <fcntl.h>
#include <stdio.h>

#include "prolog-epilog/collect/epc.h"

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    struct epc_faults faults;
    epc_open(&faults, "/sys", open(argv[1], O_RDONLY), argc > 2 ? argv[2] : EPC_RELOAD_SYMBOL);
    puts("counting");
    fflush(stdout);
    while (getchar() != EOF) {
    }
    g_autoptr(GKeyFile) figures = g_key_file_new();
    epc_sample(&faults, figures);
    g_autofree char *text = g_key_file_to_data(figures, nullptr, nullptr);
    fputs(text, stdout);
    return 0;
}
