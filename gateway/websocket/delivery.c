#include "gateway/websocket/delivery.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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
