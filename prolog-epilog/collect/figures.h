/*
 * What has been measured of a job so far. A figure is a group of a key file, named for its place
 * in the observation, such as "usage.threads". It has a source, and one number or several named
 * ones. A figure whose name ends in "_seconds" is kept in microseconds.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

#define FIGURE_SOURCE "source"
#define FIGURE_VALUE "value"
/* The one group that is no figure: what else the collector tells the epilog. */
#define NOTES "notes"

void figure_set(GKeyFile *figures, const char *name, uint64_t value, const char *source);
void figure_set_part(GKeyFile *figures, const char *name, const char *part, uint64_t value,
                     const char *source);
/* For peaks, and for totals of which each source may have missed a part: the largest stays. */
void figure_raise(GKeyFile *figures, const char *name, uint64_t value, const char *source);
bool figure_get(GKeyFile *figures, const char *name, uint64_t *value);

/* The number after `key` at the start of a line, as in memory.stat. An empty key is the first. */
bool number_in(const char *text, const char *key, uint64_t *value);
/* A file's text, or nullptr. */
char *text_of(const char *folder, const char *name);
bool number_of(const char *folder, const char *name, const char *key, uint64_t *value);
