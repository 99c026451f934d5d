/*
 * Our own cgroup, `tee`, beside the job's steps.
 *
 * It shares the job's limits, but is no step: Slurm signals every step when it cancels a job, and
 * the guest has to outlive the tasks' grace period.
 */
#pragma once

#include "error.h"

/*
 * One folder for each hierarchy in which this process is in the job's cgroup, given the text of
 * /proc/self/cgroup. nullptr unless the job's memory is among them.
 */
char **cgroup_folders(const char *root, const char *membership, const char *job_id, GError **error);
/* Makes the folders, and moves this process into them. */
bool cgroup_enter(char **folders, GError **error);
/* Kills whatever is in the folders, and removes them. */
bool cgroup_remove(char **folders, GError **error);
