/*
 * What the three programs around a job's container agree on.
 *
 *     launcher --UNIX socket--> keeper --starts--> engine --starts--> holder
 *
 * The holder is the container's one process. It looks at the image, and hands its namespaces to
 * the keeper, which hands them to each task's launcher. So the engine starts once, and a task stays
 * Slurm's own child, with its stdio, limits and cgroup.
 *
 * A launcher sends FRAME_SETUP, and gets the namespaces and FRAME_SETUP, or none and FRAME_FAILED.
 * Then it sends FRAME_FACTS for each enclave, and FRAME_STOP when its task has ended.
 */
#pragma once

#include <slurm/slurm.h>

#include "guest/channel/protocol.h"

#define ENTER_PROGRAM TEE_LIBEXECDIR "/enter"
#define KEEPER_PROGRAM TEE_LIBEXECDIR "/keeper"

/* In the job's folder. */
#define JOB_CONTAINER "container"       /* the engine's state, on a tmpfs of the supervisor's */
#define JOB_USERS_RECORD "users-record" /* a copy of the record, for a keeper in a guest */

/* The folder SHARE of the engine's state is SHARE_MOUNT in the container. */
#define SHARE "share"
#define SHARE_MOUNT "/.tee"
#define SHARED_HOLDER "enter"
#define SHARED_SOCKET "holder"
#define SHARED_COMMANDS "commands"
#define SHARED_BIN "bin"   /* stand-ins for Slurm's commands */
#define SHARED_PROC "proc" /* the /proc of the tasks, which the engine does not see */

/* The in-tree driver's, then those of the two older ones. */
#define ENCLAVE_DEVICES "/dev/sgx_enclave", "/dev/sgx/enclave", "/dev/isgx"

/* Where a keeper in a guest goes, with its engine, to escape its step's signals and end. */
#define GUEST_CONTAINER_CGROUP "/sys/fs/cgroup/job/container"
/* A keeper in a guest is started with its listening socket here. */
enum { KEEPER_SOCKET_FD = 3 };

/* The step is the batch script or salloc's shell, which all others run beside. */
static inline bool is_whole_job(uint32_t step)
{
    return step == SLURM_BATCH_SCRIPT || step == SLURM_INTERACTIVE_STEP;
}

/* In the order in which a task joins them. */
enum { USER_NAMESPACE, MOUNT_NAMESPACE, NAMESPACES };
static_assert(NAMESPACES <= MAX_PASSED_FDS, "they travel in one message");

/* Moves this process to new ones, in which it has these ids. */
bool make_namespaces(uid_t user, gid_t group);
