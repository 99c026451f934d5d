/* The parts of an SEV job's supervisor. */
#pragma once

#include <libvirt/libvirt.h>

#include "prolog-epilog/supervisor/supervisor.h"
#include "shape.h"

/* In the job's folder. Reaching either takes both the user's id and the guests' group. */
#define CHANNELS "channels"
#define PRIVATE "private" /* libvirt's state, on a tmpfs that only the hypervisor part sees */
#define SCRATCH PRIVATE "/scratch"

/* Set by sev_start, for its parts. */
extern struct guest_plan {
    struct memory_split memory;
    struct layout *layout;
    bool kvm;
} plan;

/* The group of tee.conf that QEMU runs under, and that no user has. */
bool guests_group(const struct job *job, gid_t *group, GError **error);
/* Waits for QEMU to connect, and closes the listening socket. */
int accept_qemu(int listener);

/* Each of the last three takes its channel's listening socket as its first descriptor. */
part_body run_hypervisor, run_tasks, run_commands, run_files;

/*
 * allocation.c: fills in the record's [allocation], unless it is there.
 *   scratch_mib              what --tmp asks for
 *   exclusive                no other job runs on the job's cores
 *   nodes, rank              how many the job has, and this one's place among them
 *   names, hosts, addresses  for several nodes, their NodeName, NodeHostname and NodeAddr
 * peers_start adds `port`.
 */
bool ask_allocation(struct job *job, int64_t deadline_ms, GError **error);

/* ports.c: the ways from the node's network into the guest. */
bool open_ports(const struct job *job, virDomain *domain, GError **error);

/* isolation.c: gives this process what QEMU needs, then takes root away. */
bool isolate_hypervisor(const struct job *job, GError **error);

/* setup.c: the fields of FRAME_SETUP. */
bool describe_job(const struct job *job, struct buffer *out, GError **error);
/* What of /tmp a job can write for the host to see: "", "/tmp", or the "/tmp/NAME" of its folder.
 */
char *shared_tmp(const struct job *job);
/* Puts `lines` before what the guest's /etc/hosts would have without them. */
void put_hosts(const struct job *job, const char *lines, struct buffer *out);

/* peers.c: the job's guests on other nodes. */
static inline bool has_peers(const struct job *job)
{
    return job_number(job, "allocation", "nodes") > 1;
}
bool peers_start(struct supervisor *supervisor, GError **error);
/* The guest's own address: on the job's network, if there is one. */
char *guest_address(const struct job *job);
/* Each waits for all nodes. The first gives the fields of FRAME_PEERS for the guest's key. */
bool peers_swap_keys(const struct part_context *context, const void *key, struct buffer *out,
                     GError **error);
bool peers_await_ready(const struct part_context *context, GError **error);
