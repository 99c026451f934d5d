/*
 * The plugin in slurmstepd.
 *
 * Of the hooks here, only task_init can fail a batch job without draining the node. So the verdict
 * on a step is fetched early, as root, and acted on there.
 */
#include "plugin.h"

#include <inttypes.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "guest/channel/environment.h"
#include "guest/channel/protocol.h"
#include "guest/channel/scope.h"

constexpr int MAX_ARGUMENTS = 64;

/* What `node admit` printed: "name=value" strings. See prolog-epilog/node/admit.c. */
static char verdict[4 * MAX_OPTION_LENGTH];
static const char *failure = "the plugin did not get to see this step";
static bool has_epilog; /* code of the user's that Slurm runs on the host even after a refusal */

struct command {
    char *argv[MAX_ARGUMENTS + 1];
    size_t count;
    bool broken;
};

static void add(struct command *command, char *argument)
{
    if (argument && command->count < MAX_ARGUMENTS)
        command->argv[command->count++] = argument;
    else
        command->broken = true;
}

static void add_text(struct command *command, const char *name, const char *value)
{
    char *argument;
    add(command, asprintf(&argument, "%s=%s", name, value) < 0 ? nullptr : argument);
}

static void add_number(struct command *command, const char *name, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    add_text(command, name, text);
}

static void add_variable(struct command *command, spank_t spank, const char *variable)
{
    char value[MAX_OPTION_LENGTH];
    if (spank_getenv(spank, variable, value, sizeof value) == ESPANK_SUCCESS)
        add_text(command, variable, value);
}

uint32_t item(spank_t spank, spank_item_t which)
{
    uint32_t value = NO_VAL;
    spank_get_item(spank, which, &value);
    return value;
}

static struct command node_command(spank_t spank, const char *verb)
{
    struct command command = {};
    add(&command, strdup(NODE_PROGRAM));
    add(&command, strdup(verb));
    add_number(&command, "job", item(spank, S_JOB_ID));
    return command;
}

static bool run(struct command *command, char *output, size_t size)
{
    bool ran = !command->broken && run_helper(command->argv, output, size);
    for (size_t i = 0; i < command->count; i++)
        free(command->argv[i]);
    return ran;
}

/* The value of that name after the value `previous`, or the first for nullptr. */
static const char *said(const char *name, const char *previous)
{
    size_t length = strlen(name);
    const char *field = previous ? previous + strlen(previous) + 1 : verdict;
    for (; *field; field += strlen(field) + 1)
        if (strncmp(field, name, length) == 0 && field[length] == '=')
            return field + length + 1;
    return nullptr;
}

/* nullptr, or what is wrong with one of their variables. */
static const char *add_options(struct command *command, spank_t spank)
{
    static char complaint[256];
    for (size_t i = 0; i < tee_option_count; i++) {
        char value[MAX_OPTION_LENGTH];
        spank_err_t found = spank_getenv(spank, tee_options[i].variable, value, sizeof value);
        if (found == ESPANK_NOSPACE ||
            !option_default(i, found == ESPANK_SUCCESS ? value : nullptr)) {
            snprintf(complaint, sizeof complaint, "%s in the job's environment must be %s",
                     tee_options[i].variable, tee_options[i].expected);
            return complaint;
        }
        if (option_value(i))
            add_text(command, tee_options[i].name, option_value(i));
    }
    return nullptr;
}

void step_post_opt(spank_t spank)
{
    uint32_t step = item(spank, S_JOB_STEPID);
    if (step == SLURM_EXTERN_CONT)
        return;
    struct command command = node_command(spank, "admit");
    add_number(&command, "protocol", PROTOCOL_VERSION);
    add_number(&command, "step", step);
    add_variable(&command, spank, "SLURM_JOB_PARTITION");
    add_variable(&command, spank, ENV_HOST_OPTION);
    add_variable(&command, spank, ENV_DEFAULT_MEMORY);
    char option[32] = "";
    spank_getenv(spank, ENV_HOST_OPTION, option, sizeof option);
    has_epilog = step != SLURM_BATCH_SCRIPT && *option && strcmp(option, "task-prolog") != 0;
    const char *invalid = add_options(&command, spank);
    if (!run(&command, verdict, sizeof verdict))
        failure = NODE_PROGRAM " failed, so the job's protection is unknown; see slurmd's log";
    else
        failure = invalid ? invalid : said("refusal", nullptr);
}

/* A --task-epilog runs even after a task that failed to start, so such a step ends here. */
int step_user_init(spank_t spank)
{
    if (!failure || !has_epilog || said("native", nullptr))
        return 0;
    slurm_spank_log("tee: %s", failure);
    return -1;
}

/* In the extern step this runs once, as root, inside the job's cgroup. */
void step_post_fork(spank_t spank)
{
    if (item(spank, S_JOB_STEPID) != SLURM_EXTERN_CONT) {
        telemetry_task_started(spank, failure != nullptr);
        return;
    }
    uint64_t memory = 0;
    gid_t *groups = nullptr;
    int group_count = 0;
    spank_get_item(spank, S_JOB_ALLOC_MEM, &memory);
    spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &group_count);
    AUTO_FREE char *list = calloc(group_count + 1, sizeof "4294967295;");
    if (!list)
        return;
    for (int i = 0, length = 0; i < group_count; i++)
        length += sprintf(list + length, "%u;", groups[i]);

    struct command command = node_command(spank, "start");
    add_number(&command, "uid", item(spank, S_JOB_UID));
    add_number(&command, "gid", item(spank, S_JOB_GID));
    add_text(&command, "groups", list);
    add_number(&command, "memory_mib", memory);
    run(&command, nullptr, 0);
}

static bool set_variables(spank_t spank)
{
    for (const char *name = nullptr; (name = said("unset", name));)
        spank_unsetenv(spank, name);
    for (const char *variable = nullptr; (variable = said("set", variable));) {
        AUTO_FREE char *name = strndup(variable, strcspn(variable, "="));
        if (!name || spank_setenv(spank, name, variable + strlen(name) + 1, 1) != ESPANK_SUCCESS)
            return false;
    }
    return true;
}

static bool set_prefix(spank_t spank)
{
    static const char *prefix[MAX_ARGUMENTS];
    int count = 0;
    for (const char *word = nullptr; count < MAX_ARGUMENTS && (word = said("prefix", word));)
        prefix[count++] = word;
    return count == 0 || prefix_task(spank, count, prefix);
}

/* Slurm sets this variable only now, and S_SLURM_RESTART_COUNT is always 0. */
static bool is_recorded_run(spank_t spank)
{
    char restart[16] = "0";
    spank_getenv(spank, "SLURM_RESTART_COUNT", restart, sizeof restart);
    return !said("restart", nullptr) || strcmp(said("restart", nullptr), restart) == 0;
}

int step_task_init(spank_t spank)
{
    if (!failure && !is_recorded_run(spank))
        failure = "the node has no record of this run of the job: Slurm skipped the prolog; "
                  "submit the job again";
    if (!failure && !set_variables(spank))
        failure = "the plugin can't set the task's environment";
    if (!failure && !set_prefix(spank))
        failure = "this release of Slurm does not let the plugin redirect the task; "
                  "have `stee check` run on the node";
    if (failure) {
        dprintf(STDERR_FILENO, "tee: %s\n", failure);
        return -1;
    }
    for (const char *text = nullptr; item(spank, S_TASK_ID) == 0 && (text = said("notice", text));)
        dprintf(STDERR_FILENO, "tee: %s\n", text);
    /* The profiler counts pages, and the kernel tracks the use of a huge page as a whole. */
    if (said("small_pages", nullptr))
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    return 0;
}
