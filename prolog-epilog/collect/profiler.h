/* For --tee-profile: `stee profile` watches the job's memory, as the job's user. */
#pragma once

#include "prolog-epilog/common/job.h"

struct profiler {
    int input, output;
};

bool profiler_start(struct profiler *profiler, const struct job *job, const char *cgroup,
                    GError **error);
void profiler_finish(struct profiler *profiler, GKeyFile *figures);
/* The user can make the profiler print anything, so this takes only a few plausible numbers. */
void profiler_parse(const char *printed, GKeyFile *figures);
