#include "gateway/net/zeromq/principal.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define IPV4_OFFSET 12 /* In a mapped address. */

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

static struct sockaddr_in6 mapped(const socket_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return address->v6;
    struct sockaddr_in6 result = {.sin6_port = address->v4.sin_port,
                                  .sin6_addr.s6_addr = {[10] = 0xFF, [11] = 0xFF}};
    memcpy(result.sin6_addr.s6_addr + IPV4_OFFSET, &address->v4.sin_addr, sizeof(struct in_addr));
    return result;
}

/* Finds the TCP socket with these two ends, or else one that listens at `source`: see sock_diag(7).
 * Zero or negative errno. */
static int find_socket(struct sockaddr_in6 source, struct sockaddr_in6 destination,
                       struct inet_diag_msg *out)
{
    size_t offset = IN6_IS_ADDR_V4MAPPED(&source.sin6_addr) ? IPV4_OFFSET : 0;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{.nlmsg_len = sizeof request,
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST},
                 {.sdiag_family = offset ? AF_INET : AF_INET6,
                  .sdiag_protocol = IPPROTO_TCP,
                  .id = {.idiag_sport = source.sin6_port,
                         .idiag_dport = destination.sin6_port,
                         .idiag_if = source.sin6_scope_id,
                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    memcpy(request.body.id.idiag_src, source.sin6_addr.s6_addr + offset,
           sizeof source.sin6_addr - offset);
    memcpy(request.body.id.idiag_dst, destination.sin6_addr.s6_addr + offset,
           sizeof destination.sin6_addr - offset);
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg found;
            struct nlmsgerr failure;
        };
    } answer = {0};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return -errno;
    /* The kernel answers within the send. */
    bool answered = send(fd, &request, sizeof request, 0) > 0 &&
                    recv(fd, &answer, sizeof answer, 0) == sizeof answer;
    close(fd);
    if (!answered)
        return -EIO;
    if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return answer.failure.error == -ENOENT ? -ENOENT : -EIO;
    *out = answer.found;
    return 0;
}

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? address->s6_addr[IPV4_OFFSET] == IN_LOOPBACKNET
                                         : IN6_IS_ADDR_LOOPBACK(address);
}

static gw_principal of_tcp_peer(struct sockaddr_in6 own, struct sockaddr_in6 peer)
{
    struct inet_diag_msg found = {0};
    int result = find_socket(peer, own, &found);
    if (result == 0 && found.idiag_state != TCP_LISTEN)
        /* A socket that its process has closed has no inode, and may be reported as root's. */
        return (gw_principal){.kind = found.idiag_inode ? GW_PRINCIPAL_USER : GW_PRINCIPAL_UNKNOWN,
                              .user = found.idiag_uid};
    /* An address of this machine would stand for all of its users. */
    bool elsewhere = (result == 0 || result == -ENOENT) && !is_loopback(&peer.sin6_addr) &&
                     !IN6_ARE_ADDR_EQUAL(&peer.sin6_addr, &own.sin6_addr);
    return (gw_principal){.kind = elsewhere ? GW_PRINCIPAL_ADDRESS : GW_PRINCIPAL_UNKNOWN,
                          .address = peer.sin6_addr};
}

gw_principal gw_principal_of_peer(int fd)
{
    const gw_principal unknown = {.kind = GW_PRINCIPAL_UNKNOWN};
    socket_address own = {0}, peer = {0};
    if (getsockname(fd, &own.any, &(socklen_t){sizeof own}) < 0 ||
        getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) < 0)
        return unknown;
    if (own.any.sa_family != AF_UNIX)
        return of_tcp_peer(mapped(&own), mapped(&peer));
    struct ucred owner;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner}) == 0
               ? (gw_principal){.kind = GW_PRINCIPAL_USER, .user = owner.uid}
               : unknown;
}

bool gw_principal_equals(gw_principal one, gw_principal other)
{
    if (one.kind != other.kind || one.kind == GW_PRINCIPAL_UNKNOWN)
        return false;
    return one.kind == GW_PRINCIPAL_USER ? one.user == other.user
                                         : IN6_ARE_ADDR_EQUAL(&one.address, &other.address);
}

bool gw_principal_lookup_works(int listener)
{
    socket_address own = {0};
    struct inet_diag_msg found;
    return getsockname(listener, &own.any, &(socklen_t){sizeof own}) == 0 &&
           find_socket(mapped(&own), (struct sockaddr_in6){0}, &found) == 0;
}
