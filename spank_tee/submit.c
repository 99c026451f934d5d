/* The plugin in sbatch, salloc and srun. */
#include "plugin.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "guest/channel/environment.h"
#include "guest/channel/scope.h"

static char *proxied; /* see ENV_PROXIED */

/* This process has been loaded, so the guest's LD_PRELOAD and its kin can be the job's again. */
static int release_held_variables()
{
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, ENV_HELD_PREFIX, strlen(ENV_HELD_PREFIX)) != 0 || !strchr(*entry, '='))
            continue;
        char *released = strdup(*entry + strlen(ENV_HELD_PREFIX));
        if (!released)
            return -1;
        *entry = released;
    }
    return 0;
}

int submit_init()
{
    const char *shared_tmp = getenv(ENV_PROXIED);
    proxied = shared_tmp ? strdup(shared_tmp) : nullptr;
    unsetenv(ENV_PROXIED);
    /* A requeued job's count would pass for that of the job it submits. */
    if (spank_context() == S_CTX_ALLOCATOR)
        unsetenv("SLURM_RESTART_COUNT");
    /* Ours, for the steps of a TEE job. In a job that it submits, it would take away their GPUs. */
    const char *gres = getenv("SLURM_GRES");
    if (spank_context() == S_CTX_ALLOCATOR && proxied && gres && strcmp(gres, "none") == 0)
        unsetenv("SLURM_GRES");
    return proxied ? release_held_variables() : 0;
}

/* SPANK has no call for srun's own options, but srun exports them, and libslurm reads them. */
static const char *first_given(const char *const *names)
{
    void *options = dlsym(RTLD_DEFAULT, "opt");
    bool (*is_set)(void *, const char *) = dlsym(RTLD_DEFAULT, "slurm_option_isset");
    for (; *names; names++)
        if (!options || !is_set || is_set(options, *names))
            return *names;
    return nullptr;
}

/* Slurm opens these files itself, on the host. */
static bool check_files()
{
    static const char *const names[] = {"input", "output", "error", "bcast"};
    void *options = dlsym(RTLD_DEFAULT, "opt");
    /* Slurm's own allocator owns the answer, and srun is short-lived. */
    const char *(*get)(void *, const char *) = dlsym(RTLD_DEFAULT, "slurm_option_get");
    for (size_t i = 0; options && get && i < COUNT_OF(names); i++) {
        const char *path = get(options, names[i]);
        if (path && is_private_path(path, proxied)) {
            slurm_error("tee: --%s can't reach %s, which is the job's own; use a shared folder",
                        names[i], path);
            return false;
        }
    }
    return true;
}

static bool is_protected()
{
    const char *kind = option_value(OPTION_TEE);
    return proxied || (kind && strcmp(kind, "none") != 0 && strcmp(kind, "auto") != 0);
}

/* Only the node knows the job's protection for sure, and only srun knows these options. */
static int mark_host_options()
{
    const char *here = first_given((const char *[]){"prolog", "epilog", nullptr});
    if (proxied && here) {
        slurm_error("tee: --%s would run outside the job's guest; run it from the script", here);
        return -1;
    }
    if (proxied && !check_files())
        return -1;
    const char *there =
        first_given((const char *[]){"task-epilog", "container", "task-prolog", nullptr});
    /* The node refuses them too, but then srun 22.05 says that all went well. */
    if (there && is_protected()) {
        slurm_error("tee: --%s would run on the host, unprotected; put it in the step's command",
                    there);
        return -1;
    }
    return there ? setenv(ENV_HOST_OPTION, there, 1) : unsetenv(ENV_HOST_OPTION);
}

int submit_post_opt(spank_t spank)
{
    for (size_t i = 0; i < tee_option_count; i++) {
        const struct tee_option *option = &tee_options[i];
        if (!option_default(i, getenv(option->variable)))
            return -1;
        const char *value = option_value(i);
        /* The job's steps read the variable too, and must not be told something else. */
        if (value && getenv(option->variable))
            setenv(option->variable, value, 1);
        if (!value)
            spank_job_control_unsetenv(spank, option->control);
        else if (spank_job_control_setenv(spank, option->control, value, 1) != ESPANK_SUCCESS)
            return -1;
    }
    if (spank_context() != S_CTX_LOCAL)
        return 0;
    if (!getenv("SLURM_JOB_ID") && !first_given((const char *[]){"mem", "mem-per-cpu", nullptr}))
        setenv(ENV_DEFAULT_MEMORY, "1", 1);
    return mark_host_options();
}
