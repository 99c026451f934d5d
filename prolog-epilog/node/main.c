/* node VERB [NAME=VALUE...] */
#include "node.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "guest/channel/release.h"

RELEASE_STAMP("");

static const struct {
    const char *name;
    verb *run;
} verbs[] = {
    {"prolog", run_prolog}, {"guard", run_guard},   {"start", run_start},
    {"admit", run_admit},   {"epilog", run_epilog},
};

static GHashTable *parse_arguments(char **argv)
{
    GHashTable *arguments = g_hash_table_new(g_str_hash, g_str_equal);
    for (; *argv; argv++) {
        char *value = *argv;
        char *name = strsep(&value, "=");
        g_hash_table_insert(arguments, name, value ? value : "");
    }
    return arguments;
}

int main(int argc, char **argv)
{
    umask(022);
    for (size_t i = 0; argc > 1 && i < G_N_ELEMENTS(verbs); i++) {
        if (strcmp(argv[1], verbs[i].name) != 0)
            continue;
        g_autoptr(GHashTable) arguments = parse_arguments(argv + 2);
        g_autoptr(GError) error = nullptr;
        const char *id = g_hash_table_lookup(arguments, "job");
        g_autoptr(Job) job = job_new(id ? id : g_getenv("SLURM_JOB_ID"), &error);
        if (job && verbs[i].run(job, arguments, &error))
            return 0;
        fprintf(stderr, "tee: %s\n", error->message);
        return 1;
    }
    fprintf(stderr, "This program is for slurm-tee's plugin and Prolog guard to run.\n");
    return 2;
}
