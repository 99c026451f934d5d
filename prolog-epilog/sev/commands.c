/* Runs the Slurm commands that are typed in the guest, on the host and as the job's user. */
#include "sev.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/channel/environment.h"
#include "guest/channel/runner.h"

static const char *slurm_conf, *shared;

static bool has_any_prefix(const char *variable, const char *const *prefixes)
{
    while (*prefixes && !g_str_has_prefix(variable, *prefixes))
        prefixes++;
    return *prefixes != nullptr;
}

/* The job's variables could make the command load the job's code, here on the host. */
static char **host_environment(char **guest)
{
    static const char *const held[] = {"LD_",
                                       "GCONV_PATH=", "GLIBC_TUNABLES=", "LOCPATH=", nullptr};
    static const char *const dropped[] = {"SLURM_CONF=", "SLURM_CONF_SERVER=", "LUA_", nullptr};
    g_autoptr(GStrvBuilder) env = g_strv_builder_new();
    for (char **variable = guest; *variable; variable++) {
        g_autofree char *safe =
            g_strconcat(has_any_prefix(*variable, held) ? ENV_HELD_PREFIX : "", *variable, nullptr);
        if (!has_any_prefix(*variable, dropped))
            g_strv_builder_add(env, safe);
    }
    char **result = g_environ_setenv(g_strv_builder_end(env), ENV_PROXIED, shared, TRUE);
    return *slurm_conf ? g_environ_setenv(result, "SLURM_CONF", slurm_conf, TRUE) : result;
}

static void become_command(uint32_t, struct exec_request *request)
{
    static const char *const allowed[] = {PROXIED_COMMANDS, nullptr};
    const char *name = request->argv[0];
    if (!g_strv_contains(allowed, name)) {
        dprintf(STDERR_FILENO, "tee: %s can't be used inside a guest\n", name);
        return;
    }
    for (char **word = request->argv; strcmp(name, "sbcast") == 0 && *word; word++) {
        if (is_private_path(*word, shared)) {
            dprintf(STDERR_FILENO,
                    "tee: sbcast can't reach %s, which is the job's own; copy with srun cp\n",
                    *word);
            return;
        }
    }
    char **env = host_environment(request->env);
    if ((strcmp(name, "sbatch") != 0 && is_private_path(request->folder, shared)) ||
        chdir(request->folder)) {
        if (strcmp(name, "sbatch") == 0 || chdir("/")) {
            dprintf(STDERR_FILENO, "tee: %s exists only in this guest; run sbatch from elsewhere\n",
                    request->folder);
            return;
        }
        env = g_environ_setenv(env, ENV_GUEST_FOLDER, request->folder, TRUE);
    }
    /* srun and sbatch pass their own limits on to the tasks. */
    for (int limit = 0; limit < LIMIT_COUNT; limit++)
        setrlimit(limit, &request->head.limits[limit]);
    g_autofree char *path = g_build_filename(SLURM_BINDIR, name, nullptr);
    execve(path, request->argv, env);
    dprintf(STDERR_FILENO, "tee: can't run %s on the host: %m\n", path);
}

bool run_commands(const struct part_context *context, GError **error)
{
    slurm_conf = job_text(context->job, "job", "slurm_conf");
    if (!become_user(context->job, error))
        return false;
    g_autofree char *own_share = shared_tmp(context->job);
    shared = own_share;
    struct buffer in = {};
    return runner_serve(accept_qemu(context->fds[0]), &in,
                        &(struct runner_ops){.become = become_command}) ||
           fail(error, "the guest sent a malformed Slurm command");
}
