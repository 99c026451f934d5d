/* Device-mapper, without its library. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Makes a device of one target. Wipes `parameters`, which may hold a key. Failures set errno. */
bool map_device(const char *type, uint64_t bytes, uint32_t flags, char *parameters, dev_t *device);
