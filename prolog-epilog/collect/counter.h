/*
 * Counts kernel events for one cgroup, through perf_event_open. A count belongs to us, so it
 * outlives the processes, the guest and the cgroup that it is about.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

struct counter;

/*
 * Both count on the CPUs that the caller may run on, which in a job's cpuset are the job's.
 * `sys` is where sysfs is, and `cgroup` is an open folder of the perf_event hierarchy.
 */
struct counter *counter_of_tracepoint(const char *sys, int cgroup, const char *event,
                                      const char *filter, GError **error);
struct counter *counter_of_calls(const char *sys, int cgroup, const char *symbol, GError **error);

uint64_t counter_read(const struct counter *counter);
void counter_free(struct counter *counter);
