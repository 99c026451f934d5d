/*
 * What slurmstepd knows of a job's tasks and nobody else does, added up in one small file in the
 * job's folder. The plugin writes it, so this uses libc alone. Failures are silent.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define JOB_TALLY "tally"
/* Under cgroup v1, a link to the cgroup that a task must join for its events to be counted. */
#define JOB_COUNTED "counted"

enum { USED_CPU_US, USED_MINOR_FAULTS, USED_MAJOR_FAULTS, USED_READ, USED_WRITTEN, USED_KINDS };

struct step_facts {
    char name[1024];
    uint32_t array_id, array_task;
    bool is_script, in_array, refused;
};

struct tally {
    struct step_facts job; /* the batch script's, or else the first step's */
    uint64_t used[USED_KINDS], peak_process_bytes;
    int64_t first_start_us, last_exit_us; /* Unix time, or 0 */
    int status;                           /* the script's, or else the last step's first failure */
    bool admitted;                        /* some task was allowed to run */
    bool terminated;                      /* Slurm has begun to end the job */
    bool interrupted;                     /* and it had by the time of `status` */
};

void tally_task_started(const char *folder, const struct step_facts *facts, pid_t task);
void tally_task_exited(const char *folder, int status);
void tally_job_terminated(const char *folder);
/* All zeros if no task has started. */
struct tally tally_read(const char *folder);
