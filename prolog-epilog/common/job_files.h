/* What is in a job's folder, RUNDIR/job-ID. Only root can write to the folder. */
#pragma once

#define JOB_RECORD "record"       /* what the job is, and the configuration that it began with */
#define JOB_FACTS "facts"         /* what the supervisor has seen */
#define JOB_FAILURE "failure"     /* why no task can run, for the user */
#define JOB_WARNING "warning"     /* what the collector has found amiss, for the user */
#define JOB_LOCK "lock"           /* held for as long as the supervisor lives */
#define JOB_SOCKET "tasks"        /* where relays connect */
#define JOB_ANNOUNCED "announced" /* the job has been given its notices */

/* The supervisor is started with these open. */
enum { SUPERVISOR_LOCK_FD = 3, SUPERVISOR_SOCKET_FD };
