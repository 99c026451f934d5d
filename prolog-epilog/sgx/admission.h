/* The containers' share of the verdict on a step. See node/admit.c. */
#pragma once

#include "guest/channel/io.h"
#include "prolog-epilog/common/backend.h"

/* `arguments` are those of `node admit`. */
bool check_container(const struct job *job, const struct backend *backend, GHashTable *arguments,
                     GError **error);
/* Adds to the words before each task's command line, and to the job's notices if `announce`. */
void describe_container(const struct job *job, const struct backend *backend, GHashTable *arguments,
                        bool announce, struct buffer *out);
