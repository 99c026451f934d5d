/*
 * How a node gives each protection. A kind has a row in supervisor/main.c too, and a generation of
 * SEV one in sev/domain.c.
 */
#pragma once

#include "job.h"

struct backend {
    const char *protection;
    const char *kind; /* SLURM_TEE_KIND and the supervisor's row; nullptr if tasks run natively */
    const char *launcher; /* the program that Slurm starts in place of each task */
    const char *cpu_flag; /* a word that /proc/cpuinfo must have, or nullptr */
    bool has_enclaves;    /* tasks run in a container on the host, and protect themselves */
    bool spans_nodes, can_seal;
};

const struct backend *backend_of(const struct job *job, GError **error);
