/* An encrypted view of a disk, under a key that only the guest's kernel ever holds. */
#pragma once

#include <stdbool.h>

/* Makes the block device `path`. The disk gets no header, so nothing on it can choose the cipher.
 */
bool crypt_map(const char *disk, const char *path);
