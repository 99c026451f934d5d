#include "modules.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/syscall.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"

char *insert_modules(const char *pattern)
{
    glob_t modules;
    if (glob(pattern, 0, nullptr, &modules))
        return nullptr;
    char *failure = nullptr;
    for (size_t i = 0; !failure && i < modules.gl_pathc; i++) {
        AUTO_CLOSE int fd = open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        /* ENODEV: code for hardware that this guest lacks. EEXIST: two groups need it. */
        if (syscall(SYS_finit_module, fd, "", 0) && errno != ENODEV && errno != EEXIST)
            failure = format_text("can't load %s: %m", modules.gl_pathv[i]);
    }
    globfree(&modules);
    return failure;
}
