/* Loads a guest's kernel modules from its initramfs. */
#pragma once

/* Loads those that match, in the order of their names. Returns nullptr, or why it could not. */
char *insert_modules(const char *pattern);
