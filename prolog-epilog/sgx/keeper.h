/* The keeper of a job's container. It runs as the job's user, on the host or in a guest. */
#pragma once

#include "container.h"
#include "prolog-epilog/common/job.h"

struct keeper {
    const struct job *job;
    const char *state; /* a folder of the user's, which vanishes with the job */
    uint64_t memory_mib;
    int listener;
    int link; /* to the supervisor; -1 in a guest, where no enclave is expected */
};

/* keeper.c: starts the container for the first task, and serves all. True when told to stop. */
bool keep_container(const struct keeper *keeper, GError **error);

struct image {
    char *name; /* a path without links, or a reference */
    enum { IMAGE_FOLDER, IMAGE_FILE, IMAGE_REFERENCE } form;
};

/* image.c: the job's image, if it may be used. `env` and `folder` are its first task's. */
bool find_image(const struct job *job, char **env, const char *folder, struct image *image,
                GError **error);

struct launch {
    const char *state, *home;
    struct image image;
    GPtrArray *binds; /* paths that are the same in the container */
    GPtrArray *argv;
    char **env;
    GSpawnChildSetupFunc prepare; /* takes the launch; may be nullptr */
};

/* engines.c: fills in the command line, and adds to the environment. */
bool plan_launch(const struct job *job, struct launch *launch, GError **error);

/* podman.c: an image that is a folder appears as PODMAN_ROOT in the state folder. */
#define PODMAN_ROOT "root"
void prepare_podman(void *data);

struct container {
    int namespaces[NAMESPACES];
    struct buffer description; /* fields; see struct task */
};

/* start.c: `request` is the first launcher's. */
bool start_container(const struct keeper *keeper, const struct frame *request,
                     struct container *container, GError **error);
