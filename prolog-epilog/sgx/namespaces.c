/* Makes a container's user and mount namespaces. */
#include "container.h"

#include <stdio.h>
#include <unistd.h>

bool make_namespaces(uid_t user, gid_t group)
{
    char users[32], groups[32];
    snprintf(users, sizeof users, "%u %u 1", user, getuid());
    snprintf(groups, sizeof groups, "%u %u 1", group, getgid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/uid_map", users) &&
           write_text("/proc/self/gid_map", groups);
}
