/* A guest's KVM exits, in total and by reason. */
#pragma once

#include <glib.h>

struct exits;

/* The reasons' codes are AMD's, so another maker's CPU gets only the total. */
struct exits *exits_open(const char *sys, int cgroup, bool amd, GError **error);
void exits_sample(const struct exits *exits, GKeyFile *figures);
