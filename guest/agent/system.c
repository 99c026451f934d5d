/* Small system calls with the agent's way of failing. */
#include "agent.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

static int failure_port = -1;

void report_failures_to(int port)
{
    failure_port = port;
}

void fail(const char *format, ...)
{
    char text[MAX_FACTS];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (failure_port >= 0 && frame_send(failure_port, FRAME_FAILED, text, strlen(text) + 1))
        pause(); /* the supervisor ends the guest once it has the text */
    dprintf(STDERR_FILENO, "agent: %s\n", text);
    tcdrain(STDERR_FILENO);
    _exit(1);
}

const char *read_text(const char *path, char *text, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);
    text[got > 0 ? got : 0] = '\0';
    return text;
}

void mount_new(const char *type, const char *target, unsigned long flags, const char *options)
{
    if (access(target, F_OK))
        mkdir(target, 0755);
    if (mount(type, target, type, flags | MS_NOSUID, options))
        fail("can't mount %s on %s: %m", type, target);
}

bool mount_bind(const char *source, const char *target)
{
    return mount(source, target, nullptr, MS_BIND, nullptr) == 0;
}

const char *setup_text(const struct frame *setup, const char *name)
{
    const char *value = field_get(setup, name, nullptr);
    if (!value)
        fail("the supervisor sent no %s", name);
    return value;
}

uint64_t setup_number(const struct frame *setup, const char *name)
{
    return strtoull(setup_text(setup, name), nullptr, 10);
}
