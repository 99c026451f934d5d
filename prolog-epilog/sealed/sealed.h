/*
 * Sealed jobs on the node. A sealed job's one task is the carrier, which opens the bundle as the
 * user and passes the descriptors on, so neither root nor QEMU follows a path of the user's.
 */
#pragma once

#include "guest/channel/protocol.h"
#include "prolog-epilog/common/job.h"

#define CARRIER TEE_LIBEXECDIR "/carrier"

static inline const char *sealed_bundle(const struct job *job)
{
    return job_text(job, "options", "tee-sealed");
}

static inline bool is_sealed(const struct job *job)
{
    return *sealed_bundle(job);
}

/* admission.c, for `node admit`. `step_bundle` is the step's own --tee-sealed. */
bool check_sealing(const struct job *job, const char *step_bundle, GError **error);
