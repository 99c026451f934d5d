/* The short-lived work that Slurm's hooks do on a node, as root. */
#pragma once

#include "prolog-epilog/common/job.h"

/* `arguments` maps the names of NAME=VALUE arguments to their values. */
typedef bool verb(struct job *job, GHashTable *arguments, GError **error);

verb run_prolog, run_guard, run_start, run_admit, run_epilog;

/* Ends what an earlier run of the job left, and removes its folder. */
bool tear_down(const char *job_id, GError **error);
