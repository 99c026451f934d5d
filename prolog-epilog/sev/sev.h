/* The parts of an SEV job's supervisor. */
#pragma once

#include "prolog-epilog/supervisor/supervisor.h"
#include "shape.h"

/* In the job's folder. Reaching either takes both the user's id and the guests' group. */
#define CHANNELS "channels"
#define PRIVATE "private" /* libvirt's state, on a tmpfs that only the hypervisor part sees */

bool job_memory(const struct job *job, struct memory_split *split, GError **error);
/* The group of tee.conf that QEMU runs under, and that no user has. */
bool guests_group(const struct job *job, gid_t *group, GError **error);
/* Waits for QEMU to connect, and closes the listening socket. */
int accept_qemu(int listener);

/* Each of the last three takes its channel's listening socket as its first descriptor. */
part_body run_hypervisor, run_tasks, run_commands, run_files;

/* isolation.c: gives this process what QEMU needs, then takes root away. */
bool isolate_hypervisor(const struct job *job, GError **error);

/* setup.c: the fields of FRAME_SETUP. */
bool describe_job(const struct job *job, struct buffer *out, GError **error);
