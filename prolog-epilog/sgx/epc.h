/* The enclave page cache. */
#pragma once

#include <stdint.h>

/* Of the machine whose file tree begins at `root`; 0 if its kernel does not say. */
uint64_t epc_bytes(const char *root);
