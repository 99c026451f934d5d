/* A task's environment: the job's, then the image's, then what the runtime needs. */
#include "enter.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"

/* The folder of the job whose image's variables are already in the environment. */
#define ENV_MERGED "SLURM_TEE_CONTAINER"
/* The NAME=VALUE words that were derived here, and that must not pass for the user's own. */
#define ENV_DERIVED "SLURM_TEE_DERIVED"

/* The rest is for the shell, and for the enclave's code and stacks. */
constexpr int HEAP_PERCENT = 75;
constexpr int SCONE_DEFAULT_TCS = 8;

static bool matches(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns != nullptr;
}

static bool is_set_to(const char *name, const char *value)
{
    const char *own = getenv(name);
    return own && strcasecmp(own, value) == 0;
}

static void derive(const char *name, const char *value)
{
    const char *earlier = getenv(ENV_DERIVED);
    AUTO_FREE char *all = format_text("%s%s=%s ", earlier ? earlier : "", name, value);
    setenv(name, value, 1);
    setenv(ENV_DERIVED, all, 1);
}

void forget_derived()
{
    AUTO_FREE char *all = format_text("%s", getenv(ENV_DERIVED) ? getenv(ENV_DERIVED) : "");
    unsetenv(ENV_DERIVED);
    for (char *rest = all, *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        if (value && is_set_to(name, value))
            unsetenv(name);
    }
}

void refuse_simulation()
{
    static const char *const requests[][2] = {
        {"SCONE_MODE", "sim"}, {"GRAMINE_MODE", "direct"}, {"GSC_PAL", "Linux"}};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        if (is_set_to(requests[i][0], requests[i][1]))
            refuse("%s=%s asks for simulation, which protects nothing; unset it", requests[i][0],
                   getenv(requests[i][0]));
}

static void prepend(const char *name, const char *folders)
{
    const char *own = getenv(name);
    AUTO_FREE char *both = format_text("%s%s%s", folders, own && *own ? ":" : "", own ? own : "");
    setenv(name, both, 1);
}

static void merge_image(const struct frame *container)
{
    static const char *const engines[] = {
        "APPTAINER*", "SINGULARITY*", "SLURM_*",        "container", "HOME",  "HOSTNAME", "LOGNAME",
        "OLDPWD",     "PS1",          "PROMPT_COMMAND", "PWD",       "SHLVL", "TERM",     "TMPDIR",
        "USER",       "USER_PATH",    "XDG_*",          "_",         nullptr};
    static const char *const defaults[] = {"LANG", "SCONE_*", nullptr};
    static const char *const searched[] = {"PATH", "LD_LIBRARY_PATH", nullptr};
    for (const char *variable = nullptr; (variable = field_get(container, "env", variable));) {
        AUTO_FREE char *name = format_text("%s", variable);
        char *value = strchr(name, '=');
        if (!value)
            continue;
        *value++ = '\0';
        /* Apptainer puts its folder for GPU libraries in every image's path. */
        if (matches(name, engines) || strcmp(value, "/.singularity.d/libs") == 0)
            continue;
        if (matches(name, searched))
            prepend(name, value);
        else
            setenv(name, value, !matches(name, defaults));
    }
    prepend("PATH", SHARE_MOUNT "/" SHARED_BIN);
}

static uint64_t number_or(const char *text, uint64_t otherwise)
{
    uint64_t number = text ? strtoull(text, nullptr, 10) : 0;
    return number ? number : otherwise;
}

uint64_t tasks_of_step(const struct task *task)
{
    /* It lists the ranks on this node, which share its memory and CPUs. */
    const char *ranks = is_whole_job(task->step) ? nullptr : getenv("SLURM_GTIDS");
    uint64_t count = 1;
    for (; ranks && *ranks; ranks++)
        count += *ranks == ',';
    return count;
}

static uint64_t own_cpus(uint64_t tasks)
{
    cpu_set_t mask[CPU_MASK_BITS / CPU_SETSIZE] = {};
    sched_getaffinity(0, sizeof mask, mask);
    uint64_t bound = CPU_COUNT_S(sizeof mask, mask);
    uint64_t share = number_or(getenv("SLURM_CPUS_ON_NODE"), bound) / tasks;
    return share == 0 ? 1 : share < bound ? share : bound;
}

/* For each CPU: a queue, a thread in the enclave, and one outside that makes its system calls. */
static void derive_threads(uint64_t cpus)
{
    AUTO_FREE char *path = format_text(SHARE_MOUNT "/sgx-musl.%" PRIu64 ".conf", cpus);
    AUTO_FREE char *draft = format_text("%s.%d", path, getpid());
    FILE *file = fopen(draft, "we");
    if (!file)
        refuse("can't write %s: %m", path);
    fprintf(file, "Q %" PRIu64 "\n", cpus);
    for (uint64_t queue = 0; queue < cpus; queue++)
        fprintf(file, "e -1 %" PRIu64 " 0\ns -1 %" PRIu64 " 0\n", queue, queue);
    if (fclose(file) || rename(draft, path))
        refuse("can't write %s: %m", path);
    derive("SCONE_CONFIG", path);
    AUTO_FREE char *count = format_text("%" PRIu64, cpus);
    derive("SCONE_QUEUES", count);
    if (cpus > SCONE_DEFAULT_TCS)
        derive("SCONE_TCS", count);
}

static void tune_scone(const struct task *task)
{
    /* Heap and threads are part of what a signature or an attestation policy vouches for. */
    if (field_get(&task->container, "production", nullptr) || getenv("SCONE_CONFIG_ID"))
        return;
    uint64_t tasks = tasks_of_step(task);
    uint64_t memory = number_or(field_get(&task->container, "memory_mib", nullptr), 1);
    AUTO_FREE char *heap = format_text("%" PRIu64 "M", memory * HEAP_PERCENT / 100 / tasks);
    if (!getenv("SCONE_HEAP"))
        derive("SCONE_HEAP", heap);
    if (!getenv("SCONE_CONFIG") && !getenv("SCONE_QUEUES") && !getenv("SCONE_TCS"))
        derive_threads(own_cpus(tasks));
}

void set_environment(const struct task *task)
{
    /* A step keeps what the script has made of the image's variables. */
    if (!is_set_to(ENV_MERGED, task->job_folder))
        merge_image(&task->container);
    setenv(ENV_MERGED, task->job_folder, 1);

    const char *runtime = field_get(&task->container, "runtime", nullptr);
    /* A guest has no SGX, and needs none: all of its memory is protected. */
    if (runtime || !task->in_guest) {
        derive("SCONE_MODE", task->in_guest ? "sim" : "hw");
        derive("GRAMINE_MODE", task->in_guest ? "direct" : "sgx");
        unsetenv("GSC_PAL");
    }
    if (runtime && strcmp(runtime, "scone") == 0)
        tune_scone(task);
}
