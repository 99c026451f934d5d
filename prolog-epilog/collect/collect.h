/* The two verbs of the collect program. */
#pragma once

#include "prolog-epilog/common/job.h"

/* watch.c: measures the job until a connection to the socket on stdin says that it is over. */
bool watch_job(const struct job *job, GError **error);
/* finish.c: spools the job's observation. */
bool finish_job(const struct job *job, GError **error);
