/* What `node` does for telemetry. None of it can fail a job, and each wait has a deadline. */
#pragma once

#include "prolog-epilog/common/job.h"

#define JOB_COLLECTOR "collector" /* a socket: a connection asks for the last figures */
#define JOB_FIGURES "figures"     /* see figures.h */

/* Starts the collector. Call it from inside the job's `tee` cgroup, before the supervisor starts.
 */
void collect_start(struct job *job);
/* Has the collector take its last figures, while a guest is still there to be measured. */
void collect_stop(const struct job *job);
/* Spools the observation, once the supervisor has written its last facts. */
void collect_finish(const struct job *job);
