#include "host.h"

#include <glib.h>
#include <stdio.h>
#include <stdlib.h>

static bool lists(const char *root, const char *list, const char *word)
{
    g_autofree char *path = g_build_filename(root, "proc/cpuinfo", nullptr);
    FILE *cpus = fopen(path, "re");
    if (!cpus)
        return false;
    /* The first CPU only: the kernel takes a while to describe hundreds. */
    g_autofree char *line = nullptr;
    size_t size = 0;
    bool found = false;
    while (!found && getline(&line, &size, cpus) > 0)
        found = g_str_has_prefix(line, list);
    fclose(cpus);
    g_auto(GStrv) words = g_strsplit_set(found ? line : "", " \t\n", -1);
    return g_strv_contains((const char *const *)words, word);
}

bool host_has_cpu_flag(const char *root, const char *flag)
{
    return lists(root, "flags", flag);
}

bool host_has_cpu_bug(const char *root, const char *bug)
{
    return lists(root, "bugs", bug);
}
