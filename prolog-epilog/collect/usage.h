/* What a job that runs on the host has used, from its cgroups. */
#pragma once

#include <glib.h>

#include "tally.h"

/* The job's folder in the hierarchy of each controller. Under cgroup v2 they are all the same. */
struct job_cgroups {
    char *memory, *cpu, *members;
    bool unified;
};

/* From our own `tee` cgroups, as the job's record lists them. False if none is of memory. */
bool job_cgroups_find(struct job_cgroups *cgroups, char **own);
void job_cgroups_clear(struct job_cgroups *cgroups);

/* `proc` is where /proc is. Read `ended` first, or a task that ends meanwhile counts twice. */
void usage_sample(const struct job_cgroups *cgroups, const char *proc, const struct tally *ended,
                  GKeyFile *figures);
bool usage_ran_out_of_memory(const struct job_cgroups *cgroups);
/* The pids in a cgroup's list of processes or threads. */
GArray *members_of(const char *cgroup, const char *list);
