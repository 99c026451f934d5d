#include "encryption.h"

#include <string.h>

/* The kernel prints this from the SEV status register, which the host can't intercept. */
#define ANNOUNCEMENT "Memory Encryption Features active: AMD"

bool encryption_active(const char *kernel_log, const char *protection)
{
    const char *line = strstr(kernel_log, ANNOUNCEMENT);
    if (!line)
        return false;
    for (const char *word = line + strlen(ANNOUNCEMENT); *word == ' ';) {
        size_t length = strcspn(++word, " \n");
        if (length == strlen(protection) && strncasecmp(word, protection, length) == 0)
            return true;
        word += length;
    }
    return false;
}
