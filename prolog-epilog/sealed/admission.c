/* Whether a step of a sealed job may start, and that no other step passes for a sealed one. */
#include "sealed.h"

#include <fcntl.h>

#include "guest/channel/scope.h"
#include "prolog-epilog/common/backend.h"

#define CARRIED "carried" /* in the job's folder: a step has had the guest */

bool check_sealing(const struct job *job, const char *step_bundle, GError **error)
{
    if (!is_sealed(job))
        return !*step_bundle ||
               fail(error,
                    "--tee-sealed is for a whole job, and this job was submitted without it");
    const struct backend *backend = backend_of(job, error);
    if (!backend)
        return false;
    if (!backend->can_seal)
        return fail(error, "a sealed job needs sev-snp, and partition %s has %s",
                    job_text(job, "job", "partition"), backend->protection);
    AUTO_CLOSE int mark =
        open(job_path(job, CARRIED), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mark < 0 && errno != EEXIST)
        return fail_errno(error, "can't note that the sealed job has had its step");
    return mark >= 0 ||
           fail(error, "a sealed job has one step, and its guest runs nothing but the bundle");
}
