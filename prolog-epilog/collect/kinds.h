/* Where a job's tasks run, which decides what there is to measure. */
#pragma once

#include "prolog-epilog/common/job.h"

enum kind { NATIVE, GUEST, ENCLAVE };

enum kind kind_of(const struct job *job);
/* Whether the job's system calls are counted, which slows every process on the node a little. */
bool counts_syscalls(const struct job *job);
