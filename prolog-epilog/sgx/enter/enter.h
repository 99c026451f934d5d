/*
 * The launcher of a task in a container, and the container's holder. It is static, since it runs
 * in any image, and since the job's LD_PRELOAD must load nothing outside of one.
 */
#pragma once

#include "prolog-epilog/sgx/container.h"

/* Offsets and a bit of the processor's structures, as in Linux's asm/sgx.h. */
enum {
    SIGSTRUCT_SIZE = 1808,
    SIGSTRUCT_ATTRIBUTES = 928,
    SECS_ATTRIBUTES = 48,
    ATTRIBUTE_DEBUG = 2
};

struct task {
    const char *job_folder;
    uint32_t step;
    bool in_guest, sensitive;
    char **argv;
    int keeper;
    /*
     * What the keeper said. From the holder: env (each of the image's variables), runtime, and
     * whether it is for production and has a device. Its own: image, memory_mib.
     */
    struct frame container;
};

/* main.c: tells the user why, with errno's text where the format has %m. */
[[noreturn, gnu::format(printf, 1, 2)]] void refuse(const char *format, ...);

/* holder.c: the container's process. */
[[noreturn]] void hold(uid_t user, gid_t group);

/* guest.c: connects to a keeper in this guest, which it starts if there is none. */
int reach_guest_keeper(const struct task *task);

/* environment.c */
/* Takes back what was derived for the task or job that started this one. */
void forget_derived();
void refuse_simulation();
uint64_t tasks_of_step(const struct task *task);
void set_environment(const struct task *task);

/* enclaves.c */
/* Has this process and its descendants wait on the descriptor returned when they make enclaves. */
int trap_enclaves();
/* Answers one waiting call, and tells the keeper of an enclave that has started. */
void serve_trap(int trap, bool allow_debug, int keeper);

/* escort.c: runs `become` in a child, and ends as that does, unless the job made no enclave. */
[[noreturn]] void escort(const struct task *task, void (*become)(const struct task *task));
