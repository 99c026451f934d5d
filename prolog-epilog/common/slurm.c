#include "slurm.h"

#include <string.h>

char **slurm_ask(const struct job *job, const char *const *argv, GError **error)
{
    g_auto(GStrv) command = g_strdupv((char **)argv);
    g_free(command[0]);
    command[0] = g_build_filename(SLURM_BINDIR, argv[0], nullptr);
    g_auto(GStrv) env = g_get_environ();
    if (*job_text(job, "job", "slurm_conf"))
        env = g_environ_setenv(env, "SLURM_CONF", job_text(job, "job", "slurm_conf"), TRUE);
    g_autofree char *printed = nullptr;
    g_autofree char *complaint = nullptr;
    int status;
    if (!g_spawn_sync(nullptr, command, env, G_SPAWN_DEFAULT, nullptr, nullptr, &printed,
                      &complaint, &status, error))
        return nullptr;
    if (status == 0)
        return g_strsplit(g_strchomp(printed), "\n", -1);
    fail(error, "%s failed on this node: %s", argv[0], g_strchomp(complaint));
    return nullptr;
}

char *slurm_job_fields(const struct job *job, const char *format, GError **error)
{
    g_autofree char *option = g_strconcat("--format=%A ", format, nullptr);
    const char *argv[] = {"squeue", "--noheader", "--noconvert", option,
                          "--jobs", job->id,      nullptr};
    g_auto(GStrv) lines = slurm_ask(job, argv, error);
    if (!lines)
        return nullptr;
    /* An array's id also selects its other tasks. */
    g_autofree char *start = g_strconcat(job->id, " ", nullptr);
    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, start))
            return g_strdup(*line + strlen(start));
    fail(error, "squeue does not list job %s", job->id);
    return nullptr;
}
