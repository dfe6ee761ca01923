#include "sandbox/pod/tcp.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    struct sockaddr_storage address;
    socklen_t size;
} endpoint;

int64_t sb_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int await(int fd, short events, int64_t deadline_ms)
{
    int64_t left_ms = deadline_ms - sb_now_ms();
    if (left_ms <= 0)
        return -ETIMEDOUT;
    int ready = poll(&(struct pollfd){fd, events, 0}, 1, left_ms < INT_MAX ? (int)left_ms : -1);
    return ready > 0 || (ready < 0 && errno == EINTR) ? 0 : ready < 0 ? -errno : -ETIMEDOUT;
}

/* Not getaddrinfo, which a static program cannot rely on. */
static bool parse(const char *address, uint16_t port, endpoint *out)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_v4 = inet_pton(AF_INET, address, &v4.sin_addr) == 1;
    out->size = is_v4 ? sizeof v4 : sizeof v6;
    if (!is_v4 && inet_pton(AF_INET6, address, &v6.sin6_addr) != 1)
        return false;
    memcpy(&out->address, is_v4 ? (void *)&v4 : (void *)&v6, out->size);
    return true;
}

/* Passes on a failure to make the socket. */
static int tune(int fd)
{
    static const int options[][3] = {
        {SOL_SOCKET, SO_REUSEADDR, 1},
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, SB_TCP_SILENCE_S / 2},
        {IPPROTO_TCP, TCP_KEEPINTVL, SB_TCP_SILENCE_S / 6},
        {IPPROTO_TCP, TCP_KEEPCNT, 3},
    };
    if (fd < 0)
        return -errno;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        (void)setsockopt(fd, options[i][0], options[i][1], &options[i][2],
                         sizeof(int)); /* Tuning. */
    return fd;
}

static int open_for(const char *address, uint16_t port, endpoint *out)
{
    if (!parse(address, port, out))
        return -EINVAL;
    return tune(socket(out->address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int listen_at(const char *address, uint16_t port)
{
    endpoint own;
    int fd = open_for(address, port, &own);
    if (fd < 0 ||
        (bind(fd, (struct sockaddr *)&own.address, own.size) == 0 && listen(fd, SOMAXCONN) == 0))
        return fd;
    int failure = -errno;
    close(fd);
    return failure;
}

int sb_tcp_listen(const char *address, uint16_t port)
{
    int fd = listen_at(address ? address : "::", port);
    return fd < 0 && !address ? listen_at("0.0.0.0", port) : fd;
}

/* Under gVisor it does not inherit TCP_NODELAY, without which most cells wait 40 ms for an ACK. */
int sb_tcp_accept(int listener)
{
    return tune(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

int sb_tcp_connect(const char *address, uint16_t port, int limit_ms)
{
    endpoint peer;
    int fd = open_for(address, port, &peer);
    if (fd < 0)
        return fd;
    int result = connect(fd, (struct sockaddr *)&peer.address, peer.size) < 0 ? -errno : 0;
    if (result == -EINPROGRESS && (result = await(fd, POLLOUT, sb_now_ms() + limit_ms)) == 0) {
        int failure = 0;
        socklen_t size = sizeof failure;
        result = getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size) < 0 ? -errno : -failure;
    }
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

void sb_tcp_limit_silence(int fd, int limit_s)
{
    const int options[][2] = {{TCP_USER_TIMEOUT, limit_s * 1000},
                              {TCP_KEEPINTVL, (limit_s + 5) / 6},
                              {TCP_KEEPIDLE, limit_s / 2}};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        (void)setsockopt(fd, IPPROTO_TCP, options[i][0], &options[i][1], sizeof(int)); /* Tuning. */
}

static int move_all(int fd, char *data, size_t size, short direction, int64_t deadline_ms)
{
    while (size > 0) {
        ssize_t moved = direction == POLLOUT ? send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT)
                                             : recv(fd, data, size, MSG_DONTWAIT);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
            continue;
        }
        int result = moved == 0        ? -ECONNRESET
                     : errno == EAGAIN ? await(fd, direction, deadline_ms)
                                       : -errno;
        if (result < 0)
            return result;
    }
    return 0;
}

int sb_tcp_send(int fd, const void *data, size_t size, int64_t deadline_ms)
{
    return move_all(fd, (char *)data, size, POLLOUT, deadline_ms);
}

int sb_tcp_receive(int fd, void *data, size_t size, int64_t deadline_ms)
{
    return move_all(fd, data, size, POLLIN, deadline_ms);
}
