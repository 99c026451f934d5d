/*
 * A job's folder and record on this node.
 *
 * The record has these groups:
 *   [job]        id, and what Slurm told the prolog and the extern step
 *   [options]    the job's options by their names, unchecked
 *   [allocation] what only the controller knows; the supervisor asks, and keeps it in memory
 *   [partition]  and every other group: as in the applied configuration when the job began
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "error.h"
#include "job_files.h"

struct job {
    char *id, *folder;
    GKeyFile *record;
    GStringChunk *texts;
};

/* With an empty record. nullptr if `id` is no job id. */
struct job *job_new(const char *id, GError **error);
void job_free(struct job *job);
typedef struct job Job;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_free)

bool job_load(struct job *job, GError **error);
bool job_save(const struct job *job, GError **error);
/* Copies the applied configuration into the record, with `partition`'s group as [partition]. */
bool job_configure(struct job *job, const char *partition, GError **error);

/* These last as long as the job does. A missing text is "", and a missing number 0. */
const char *job_path(const struct job *job, const char *name);
const char *job_text(const struct job *job, const char *group, const char *key);
uint64_t job_number(const struct job *job, const char *group, const char *key);
bool job_flag(const struct job *job, const char *group, const char *key);
void job_set(struct job *job, const char *group, const char *key, const char *value);

/* `stee check --boot`, which has an id that Slurm never gives, no cgroup and no observation. */
bool job_is_trial(const struct job *job);
/* Whether its partition names a protection. */
bool job_is_protected(const struct job *job);
bool job_is_emulated(const struct job *job);
/* What the job really has: its partition's protection, or "emulated". */
const char *job_protection(const struct job *job);

/* Replaces a file in the job's folder. `reader` owns it, so root trusts it only if that is 0. */
bool job_write(const struct job *job, const char *name, const char *text, uid_t reader,
               GError **error);
/* Notes, for the job's tasks to tell, why they can't run. */
void job_note_failure(const struct job *job, const char *cause);
