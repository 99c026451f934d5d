#include "program.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "io.h"
#include "scope.h"

char *search_path(const char *name)
{
    const char *path = getenv("PATH");
    AUTO_FREE char *folders = format_text("%s", path ? path : "");
    char *rest;
    for (char *at = strtok_r(folders, ":", &rest); at; at = strtok_r(nullptr, ":", &rest)) {
        char *candidate = format_text("%s/%s", at, name);
        struct stat file;
        if (stat(candidate, &file) == 0 && !S_ISDIR(file.st_mode))
            return candidate;
        free(candidate);
    }
    return nullptr;
}

void end_with(int status)
{
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    _exit(128 + WTERMSIG(status));
}
