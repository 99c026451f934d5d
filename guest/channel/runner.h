/* Runs the processes that relays ask for, and moves their stdio through a port. */
#pragma once

#include "protocol.h"

struct runner_ops {
    /* In the child, with stdio in place: becomes the requested program, or exits. */
    void (*become)(uint32_t session, struct exec_request *request);

    /* The rest may be nullptr. */
    /* Before the fork. Text put in `notice` goes to the session's stderr. */
    void (*prepare)(uint32_t session, const struct exec_request *request, struct buffer *notice);
    /* After the process and its output have ended. It may change the wait status. */
    void (*finish)(uint32_t session, int *status, struct buffer *notice, struct buffer *port);
    void (*signal_others)(uint32_t session, pid_t first, int number);
    void (*freeze)(uint32_t session, bool frozen);
    /* May send up to `most` bytes from `fd` in a way of its own, and returns how many. */
    size_t (*send_bulk)(uint32_t session, int stream, int fd, size_t most, struct buffer *port);
    /* A frame of session 0. */
    void (*control)(const struct frame *frame, struct buffer *port);
    /* A child of this process ended that is no session's. */
    void (*reaped)(pid_t pid);
};

/* `in` holds what was already read from the port. True when it closes, false if it misbehaves. */
bool runner_serve(int port, struct buffer *in, const struct runner_ops *ops);
