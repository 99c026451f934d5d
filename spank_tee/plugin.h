/* The SPANK plugin. It lives inside Slurm's processes, so it uses libc alone and never exits. */
#pragma once

#include <slurm/spank.h>
#include <stddef.h>
#include <stdint.h>

#define NODE_PROGRAM TEE_LIBEXECDIR "/node"

/* options.c */
struct tee_option {
    const char *name, *argument, *help;
    const char *variable; /* the user's alternative to the flag */
    const char *control;  /* carries the value to the filter and the prolog */
    const char *expected; /* completes "it must be ..." */
    bool (*is_valid)(const char *value);
    bool fold_case;
};

constexpr int OPTION_TEE = 0; /* its row */
constexpr int MAX_OPTION_LENGTH = 4096;
extern const struct tee_option tee_options[];
extern const size_t tee_option_count;

int options_register(spank_t spank);
/* Uses `variable_value`, which may be nullptr, unless the flag was given. False if it is invalid.
 */
bool option_default(size_t index, const char *variable_value);
/* nullptr if the option was not given. */
const char *option_value(size_t index);

/* submit.c: in sbatch, salloc and srun. */
int submit_init();
int submit_post_opt(spank_t spank);

/* step.c: in slurmstepd. */
uint32_t item(spank_t spank, spank_item_t which); /* NO_VAL if Slurm has none */
void step_post_opt(spank_t spank);
int step_user_init(spank_t spank);
void step_post_fork(spank_t spank);
int step_task_init(spank_t spank);

/* telemetry.c: in slurmstepd, as root. */
void telemetry_task_started(spank_t spank, bool refused);
void telemetry_task_exited(spank_t spank);
void telemetry_step_ended(spank_t spank);

/* helper.c: runs a program to its end. With `output`, keeps what it prints, ended by two NULs. */
bool run_helper(char *const argv[], char *output, size_t size);

/* prefix.c: has Slurm start `prefix`, with the task's command line after it. */
bool prefix_task(spank_t spank, int count, const char **prefix);
