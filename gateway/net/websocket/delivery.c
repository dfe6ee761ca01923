#include "gateway/net/websocket/delivery.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdint.h>
#include <sys/ioctl.h>

static bool read_info(int fd, struct tcp_info *info)
{
    socklen_t size = sizeof *info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &size) == 0;
}

static size_t read_count(int fd, unsigned long request)
{
    int count = 0;
    return ioctl(fd, request, &count) == 0 && count > 0 ? (size_t)count : 0;
}

size_t gw_tcp_unacknowledged(int fd)
{
    struct tcp_info info;
    return read_info(fd, &info) ? read_count(fd, SIOCOUTQ) : 0;
}

size_t gw_tcp_undelivered(int fd, bool peer_finished)
{
    struct tcp_info info;
    if (!read_info(fd, &info))
        return 0;
    /* A retransmission comes later than any delayed acknowledgement would. */
    return read_count(fd, peer_finished || info.tcpi_retransmits ? SIOCOUTQ : SIOCOUTQNSD);
}

size_t gw_tcp_window(int fd)
{
    struct tcp_info info;
    /* First, so that an acknowledgement in between can only make the result too small. */
    size_t queued = read_count(fd, SIOCOUTQ);
    if (!read_info(fd, &info))
        return SIZE_MAX;
    return info.tcpi_snd_wnd > queued ? info.tcpi_snd_wnd - queued : 0;
}

void gw_tcp_await_sent(int fd, bool on)
{
    /* Zero stands for the system's default. It cannot fail for TCP. */
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){on}, sizeof(int));
}

void gw_tcp_discard_unsent(int fd)
{
    if (gw_tcp_undelivered(fd, false))
        (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                         sizeof(struct linger));
}
