/* Questions for the controller. Slurm's commands put them, since its library changes each release.
 */
#pragma once

#include "job.h"

/* The lines that one of Slurm's commands prints. argv[0] is its bare name. */
char **slurm_ask(const struct job *job, const char *const *argv, GError **error);
/* What squeue prints of the job, in that format. */
char *slurm_job_fields(const struct job *job, const char *format, GError **error);
