/* The node's spool, which `stee forward` empties. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Adds ID.json, whole or not at all. What finds no room is counted as dropped. */
bool spool_add(const char *folder, uint64_t limit, const char *id, const char *text,
               GError **error);
