/* collect watch|finish JOB_ID */
#include "collect.h"

#include <string.h>

int main(int argc, char **argv)
{
    g_autoptr(Job) job = argc == 3 ? job_new(argv[2], nullptr) : nullptr;
    if (!job) {
        g_printerr("This program is for slurm-tee's plugin to start.\n");
        return 2;
    }
    g_autoptr(GError) error = nullptr;
    if (job_load(job, &error) &&
        (strcmp(argv[1], "watch") == 0 ? watch_job : finish_job)(job, &error))
        return 0;
    g_printerr("tee: job %s's observation: %s\n", job->id, error->message);
    return 1;
}
