/* IP addresses, and the hosts that URLs and rules name. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#include "kernelproto/span.h"

#define GW_HOST_SIZE 254
#define GW_IPV4_OFFSET_BITS 96

/* IPv4 is held as ::ffff:a.b.c.d, so one address has one form. */
typedef struct {
    uint8_t bytes[16];
} gw_address;

/* Takes IPv6, and IPv4 as resolvers do: 127.1, 0x7f.1, 0177.0.0.1 and 2130706433 are all one. */
bool gw_address_parse(const char *text, gw_address *out);
bool gw_address_from_socket(const struct sockaddr *socket_address, gw_address *out);
socklen_t gw_address_to_socket(const gw_address *address, uint16_t port,
                               struct sockaddr_storage *out);
void gw_address_format(const gw_address *address, char out[GW_HOST_SIZE]);

bool gw_address_is_ipv4(const gw_address *address);
/* Whether the first `bits` of the 128 are the same. */
bool gw_address_is_within(const gw_address *address, const gw_address *network, unsigned bits);
/* False for loopback, private, link-local, multicast and every other special range, and for IPv6
 * that a translator or a tunnel could turn into one of those. */
bool gw_address_is_public(const gw_address *address);

typedef struct {
    char name[GW_HOST_SIZE]; /* In lower case, with no final dot. An address in its usual form. */
    bool is_address;
    gw_address address;
} gw_host;

/* A DNS name in ASCII, or an address without brackets. */
bool gw_host_parse(kp_span text, gw_host *out);
/* Splits "host", "host:port", "[IPv6]" or "[IPv6]:port". A missing port is zero. */
bool gw_authority_split(kp_span text, kp_span *host, uint16_t *port);
/* A decimal number of up to five digits, and at most `most`. */
bool gw_decimal_parse(kp_span text, unsigned most, unsigned *out);
