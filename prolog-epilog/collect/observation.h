/* A run as JSON, in the format that slurm_tee/observation.py defines. */
#pragma once

#include "conclude.h"

/* The same for the same run, so that an epilog which runs twice doubles nothing. */
char *observation_id(const struct job *job);
/* `root` is where the machine's file tree begins. */
char *observation_json(const struct job *job, const struct run *run, const char *root);
