/* Small system calls with this program's way of failing, and the programs that it runs. */
#include "stage.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

void must(bool done, const char *what)
{
    if (!done)
        give_up("can't %s: %s", what, strerror(errno));
}

void make_folder(const char *path, mode_t mode)
{
    must((mkdir(path, mode) == 0 || errno == EEXIST) && chmod(path, mode) == 0, "make a folder");
}

void put_file(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    must(fd >= 0 && write_all(fd, text, strlen(text)), "write a file");
}

/* What a tool complains of may name a secret file, so nobody hears it. */
pid_t start_tool(const char *const *argv, int input, int output, int extra)
{
    int sources[] = {input, output, -1, extra};
    pid_t child = fork();
    must(child >= 0, "start a program");
    if (child == 0) {
        int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
        for (size_t fd = 0; fd < COUNT_OF(sources); fd++)
            sources[fd] = sources[fd] < 0 ? nothing : sources[fd];
        place_fds(sources, COUNT_OF(sources));
        execve(argv[0], (char *const *)argv, (char *[]){nullptr});
        _exit(127);
    }
    for (size_t fd = 0; fd < COUNT_OF(sources); fd++)
        if (sources[fd] >= 0)
            close(sources[fd]);
    return child;
}

bool tool_succeeded(pid_t tool)
{
    int status;
    return waitpid(tool, &status, 0) == tool && status == 0;
}

void make_pipe(int ends[2])
{
    must(pipe2(ends, O_CLOEXEC) == 0, "make a pipe");
    fcntl(ends[0], F_SETPIPE_SZ, MAX_MESSAGE);
}
