/* From all that was noted of a run to its final figures and its outcome. */
#pragma once

#include "kinds.h"
#include "tally.h"

struct run {
    enum kind kind;
    struct tally tally;
    GKeyFile *figures; /* the collector's */
    GKeyFile *facts;   /* the supervisor's */
    bool unsupervised; /* the supervisor failed */
    int slurm_status;  /* the job's exit code when the controller ended it, or 0 */
};

void conclude_figures(const struct run *run);
const char *conclude_outcome(const struct run *run);
