/*
 * Text in a program that tells `stee check` which release it is from.
 *
 * Releases with the same PROTOCOL_VERSION work together: a job that one of them started can have
 * its later steps and its epilog from another. So raise it also when the job's record, or what the
 * plugin and `node` tell each other, changes in a way that the other side would misread.
 */
#pragma once

#include "config.h"
#include "protocol.h"

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
#define RELEASE_STAMP(more)                                                                        \
    [[gnu::used]] static const char release_stamp[] =                                              \
        "slurm-tee release " PACKAGE_VERSION " protocol " TEXT_OF(PROTOCOL_VERSION) more
