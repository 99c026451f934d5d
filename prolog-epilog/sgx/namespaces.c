/* Making namespaces, and passing their descriptors over a UNIX socket. */
#include "container.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "guest/channel/scope.h"

static bool write_setting(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, text, strlen(text));
}

bool make_namespaces(uid_t user, gid_t group)
{
    char users[32], groups[32];
    snprintf(users, sizeof users, "%u %u 1", user, getuid());
    snprintf(groups, sizeof groups, "%u %u 1", group, getgid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/gid_map", groups);
}

union room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(NAMESPACES * sizeof(int))];
};

bool send_fds(int socket, const int *fds, size_t count)
{
    union room room = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1};
    if (count > 0) {
        message.msg_control = &room;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
        room.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof *fds),
                                       .cmsg_level = SOL_SOCKET,
                                       .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&room.header), fds, count * sizeof *fds);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

bool receive_fds(int socket, int *fds, size_t count)
{
    union room room = {.bytes = {0}};
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = sizeof room};
    ssize_t got;
    while ((got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {
    }
    if (got != 1 || room.header.cmsg_len != CMSG_LEN(count * sizeof *fds))
        return false;
    memcpy(fds, CMSG_DATA(&room.header), count * sizeof *fds);
    return true;
}
