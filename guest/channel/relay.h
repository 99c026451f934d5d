/* Makes this process the stand-in for one that runs on the far side of a router. */
#pragma once

#include "protocol.h"

constexpr int RELAY_HEARTBEAT_MS = 500;

struct relay_options {
    char **argv;
    const char *folder;
    uint32_t step;
    int input;    /* the descriptor to read stdin from, or -1 for none */
    bool is_task; /* a task of Slurm's: reports being stopped, and signals to its whole group */
};

/*
 * Passes on arguments, environment, limits, stdio and signals, then ends as the far process did.
 * Returns only if the connection is lost.
 */
void relay_run(int connection, const struct relay_options *options);
