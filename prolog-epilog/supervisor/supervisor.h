/*
 * One for each protected job and node. It stays root and does little: it starts the parts that do
 * the work, with fewer rights, and writes down what they report. When it ends, they all do.
 */
#pragma once

#include "guest/channel/protocol.h"
#include "prolog-epilog/common/job.h"

struct supervisor {
    struct job *job;
    int64_t started_ms;
    int64_t deadline_ms;  /* for a part to report FRAME_READY, or 0 */
    int console;          /* a listening socket whose last words explain a failure, or -1 */
    GPtrArray *parts;     /* of struct part */
    struct part *machine; /* gets the FRAME_FREEZE that other parts send, or nullptr */
    /* For a job on several nodes. */
    int64_t join_ms;
    void (*tell_others)(const struct supervisor *supervisor, const char *cause);
    bool meeting; /* as last reported */
};

struct part {
    const char *name; /* its group in the facts */
    const char *what; /* what to call it in a message */
    pid_t pid;
    int link; /* carries frames, one to a packet */
    bool stopping;
};

/* What a part is given. It reports FRAME_FACTS, and FRAME_READY once tasks can run. */
struct part_context {
    const struct supervisor *supervisor;
    const struct job *job;
    int link;
    const int *fds;
};

/* A part that returns false has the job fail with its error. */
typedef bool part_body(const struct part_context *context, GError **error);

/* Runs `body` in a child that has no descriptors but its link and `fds`, which is ended by -1. */
bool start_part(struct supervisor *supervisor, const char *name, const char *what, part_body *body,
                const int *fds, GError **error);
/* For the supervisor outside its loop: waits, and says whether the epilog has come meanwhile. */
bool is_called_off(int milliseconds);
/* Gives up root for the job's user and groups. */
bool become_user(const struct job *job, GError **error);
void report_fact(const struct part_context *context, const char *name, uint64_t value);
/* Reports the milliseconds since the supervisor's start. */
void report_time(const struct part_context *context, const char *name);
/*
 * True as a part goes to meet the job's other nodes, and false if it is back with a round still to
 * come. Only before a round need the supervisor tell them of a failure.
 */
void report_meeting(const struct part_context *context, bool meeting);

/* watch.c: true when the epilog ends the job; false when the job can't go on. */
bool watch_parts(struct supervisor *supervisor, GError **error);

/* One for each kind of TEE. */
bool sev_start(struct supervisor *supervisor, GError **error);
int sev_print_domain(int argc, char **argv);
bool sgx_start(struct supervisor *supervisor, GError **error);
