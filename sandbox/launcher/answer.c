#include "sandbox/launcher/answer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union {
    char bytes[CMSG_SPACE(SB_FDS * sizeof(int))];
    struct cmsghdr header;
} fd_space;

static ssize_t send_with(int socket, struct iovec data, const int *fds, size_t count, int flags)
{
    fd_space space = {0};
    space.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof *fds),
                                    .cmsg_level = SOL_SOCKET,
                                    .cmsg_type = SCM_RIGHTS};
    memcpy(space.bytes + CMSG_LEN(0), fds, count * sizeof *fds);
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = count ? &space : NULL,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof *fds) : 0};
    return sendmsg(socket, &message, flags | MSG_NOSIGNAL);
}

static ssize_t receive_with(int socket, struct iovec data, int fds[SB_FDS], size_t *count)
{
    fd_space space = {0};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &space,
                             .msg_controllen = CMSG_LEN(SB_FDS * sizeof *fds)};
    ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    *count = 0;
    if (got >= 0 && message.msg_controllen >= CMSG_LEN(0) && space.header.cmsg_type == SCM_RIGHTS)
        *count = (space.header.cmsg_len - CMSG_LEN(0)) / sizeof *fds;
    memcpy(fds, space.bytes + CMSG_LEN(0), *count * sizeof *fds);
    return got;
}

static void close_all(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

void sb_answer_release(sb_answer *answer)
{
    json_decref(answer->body);
    close_all(answer->fds, SB_FDS);
    *answer = SB_ANSWER_EMPTY;
}

void sb_answer_send(int socket, const sb_answer *answer)
{
    int fds[SB_FDS] = {0};
    size_t count = 0;
    unsigned char roles = 0;
    for (unsigned role = 0; role < SB_FDS; role++) {
        if (answer->fds[role] >= 0) {
            fds[count++] = answer->fds[role];
            roles |= (unsigned char)(1U << role);
        }
    }
    char *text = json_dumps(answer->body, JSON_COMPACT);
    if (text && send_with(socket, (struct iovec){&roles, 1}, fds, count, 0) == 1)
        (void)!send(socket, text, strlen(text), MSG_NOSIGNAL);
    free(text);
}

int sb_answer_receive_fds(int socket, sb_answer *answer)
{
    int fds[SB_FDS] = {0};
    size_t count, used = 0;
    unsigned char roles = 0;
    ssize_t got = receive_with(socket, (struct iovec){&roles, 1}, fds, &count);
    if (got <= 0)
        return got < 0 ? -errno : -EPIPE;
    if ((size_t)__builtin_popcount(roles) != count) {
        close_all(fds, count);
        return -EMFILE; /* The kernel drops those for which there is no room. */
    }
    for (unsigned role = 0; role < SB_FDS; role++)
        if (roles & (1U << role))
            answer->fds[role] = fds[used++];
    return 0;
}

int sb_request_send(int launcher, const sb_request *request)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    struct iovec data = {(void *)request, sizeof *request};
    bool failed = fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0 ||
                  send_with(launcher, data, &ends[1], 1, MSG_DONTWAIT) < 0;
    int result = failed ? -errno : ends[0];
    close(ends[1]);
    if (failed)
        close(ends[0]);
    return result;
}

ssize_t sb_request_receive(int gateway, void *bytes, size_t size, int *answer_socket)
{
    int fds[SB_FDS] = {0};
    size_t count;
    ssize_t got = receive_with(gateway, (struct iovec){bytes, size}, fds, &count);
    *answer_socket = count == 1 ? fds[0] : -1;
    if (count != 1)
        close_all(fds, count);
    return got;
}
