#include "transfers.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/scope.h"

static uint64_t after(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), nullptr, 10) : 0;
}

static void add_file(struct transfers *sum, const char *file)
{
    char text[512] = "";
    AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return;
    sum->read += after(text, "rchar:");
    sum->written += after(text, "wchar:");
}

struct transfers transfers_of_children()
{
    struct transfers all = {}, own = {};
    add_file(&all, "/proc/self/io");
    glob_t threads = {};
    glob("/proc/self/task/*/io", GLOB_NOSORT, nullptr, &threads);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        add_file(&own, threads.gl_pathv[i]);
    globfree(&threads);
    return (struct transfers){.read = all.read > own.read ? all.read - own.read : 0,
                              .written = all.written > own.written ? all.written - own.written : 0};
}

void transfers_add_members(struct transfers *sum, const char *proc, const char *pattern)
{
    glob_t lists = {};
    glob(pattern, GLOB_NOSORT, nullptr, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "re");
        if (!list)
            continue;
        for (char line[16], file[PATH_MAX]; fgets(line, sizeof line, list);) {
            snprintf(file, sizeof file, "%s/%ld/io", proc, strtol(line, nullptr, 10));
            add_file(sum, file);
        }
        fclose(list);
    }
    globfree(&lists);
}
