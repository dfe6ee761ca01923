#include "gateway/net/egress/address.h"

#include <arpa/inet.h>
#include <string.h>

#define IPV4_OFFSET (GW_IPV4_OFFSET_BITS / 8)
#define MAX_LABEL_BYTES 63
#define DIGITS "0123456789"

typedef struct {
    gw_address network;
    unsigned bits;
} range;

/* clang-format off */
#define IPV4(a, b, c, d, bits) {{{[10] = 0xFF, 0xFF, a, b, c, d}}, GW_IPV4_OFFSET_BITS + (bits)}
static const range ipv4 = IPV4(0, 0, 0, 0, 0);
static const range global_ipv6 = {{{0x20}}, 3};
static const range nat64 = {{{0, 0x64, 0xFF, 0x9B}}, GW_IPV4_OFFSET_BITS};

/* IANA's registries of special-purpose addresses. IPv6 outside 2000::/3 needs no row. */
static const range special[] = {
    IPV4(0, 0, 0, 0, 8),              /* This host. */
    IPV4(10, 0, 0, 0, 8),
    IPV4(100, 64, 0, 0, 10),          /* Carrier-grade NAT, and overlay networks. */
    IPV4(127, 0, 0, 0, 8),
    IPV4(168, 63, 129, 16, 32),       /* Not IANA's: Azure's host agent. */
    IPV4(169, 254, 0, 0, 16),         /* Link-local, with the clouds' metadata services. */
    IPV4(172, 16, 0, 0, 12),
    IPV4(192, 0, 0, 0, 24),
    IPV4(192, 0, 2, 0, 24),
    IPV4(192, 88, 99, 0, 24),
    IPV4(192, 168, 0, 0, 16),
    IPV4(198, 18, 0, 0, 15),
    IPV4(198, 51, 100, 0, 24),
    IPV4(203, 0, 113, 0, 24),
    IPV4(224, 0, 0, 0, 3),            /* Multicast, reserved and broadcast. */
    {{{0x20, 0x01}}, 23},             /* With Teredo, which embeds IPv4. */
    {{{0x20, 0x01, 0x0D, 0xB8}}, 32},
    {{{0x20, 0x02}}, 16},             /* 6to4, likewise. */
    {{{0x3F, 0xFF}}, 20},
};
/* clang-format on */

static gw_address from_ipv4(const void *bytes)
{
    gw_address address = ipv4.network;
    memcpy(address.bytes + IPV4_OFFSET, bytes, sizeof address.bytes - IPV4_OFFSET);
    return address;
}

bool gw_address_parse(const char *text, gw_address *out)
{
    if (strchr(text, ':'))
        return inet_pton(AF_INET6, text, out->bytes) == 1;
    struct in_addr parsed;
    /* inet_aton ignores what follows a space. */
    if (text[strspn(text, DIGITS "abcdefxABCDEFX.")] || !inet_aton(text, &parsed))
        return false;
    *out = from_ipv4(&parsed);
    return true;
}

bool gw_address_from_socket(const struct sockaddr *socket_address, gw_address *out)
{
    const void *any = socket_address;
    if (any && socket_address->sa_family == AF_INET)
        *out = from_ipv4(&((const struct sockaddr_in *)any)->sin_addr);
    else if (any && socket_address->sa_family == AF_INET6)
        memcpy(out->bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, sizeof out->bytes);
    else
        return false;
    return true;
}

socklen_t gw_address_to_socket(const gw_address *address, uint16_t port,
                               struct sockaddr_storage *out)
{
    if (gw_address_is_ipv4(address)) {
        struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&four.sin_addr, address->bytes + IPV4_OFFSET, sizeof four.sin_addr);
        memcpy(out, &four, sizeof four);
        return sizeof four;
    }
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&six.sin6_addr, address->bytes, sizeof six.sin6_addr);
    memcpy(out, &six, sizeof six);
    return sizeof six;
}

void gw_address_format(const gw_address *address, char out[GW_HOST_SIZE])
{
    if (gw_address_is_ipv4(address))
        inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, out, GW_HOST_SIZE);
    else
        inet_ntop(AF_INET6, address->bytes, out, GW_HOST_SIZE);
}

bool gw_address_is_within(const gw_address *address, const gw_address *network, unsigned bits)
{
    size_t whole = bits / 8;
    return !memcmp(address->bytes, network->bytes, whole) &&
           (bits % 8 == 0 ||
            (address->bytes[whole] ^ network->bytes[whole]) >> (8 - bits % 8) == 0);
}

static bool is_in(const gw_address *address, const range *where)
{
    return gw_address_is_within(address, &where->network, where->bits);
}

bool gw_address_is_ipv4(const gw_address *address)
{
    return is_in(address, &ipv4);
}

static bool is_special(const gw_address *address)
{
    for (size_t i = 0; i < sizeof special / sizeof *special; i++)
        if (is_in(address, &special[i]))
            return true;
    return false;
}

bool gw_address_is_public(const gw_address *address)
{
    if (gw_address_is_ipv4(address))
        return !is_special(address);
    gw_address embedded = from_ipv4(address->bytes + IPV4_OFFSET);
    if (is_in(address, &nat64))
        return !is_special(&embedded);
    /* RFC 5214: an interface identifier that ends in 5efe and IPv4 is tunnelled there. */
    bool isatap = !(address->bytes[8] & ~3) && !memcmp(address->bytes + 9, "\0\x5E\xFE", 3);
    return is_in(address, &global_ipv6) && !is_special(address) &&
           !(isatap && is_special(&embedded));
}

static bool is_name(const char *name)
{
    for (;; name++) {
        size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz" DIGITS "-_");
        if (!size || size > MAX_LABEL_BYTES || (name[size] && name[size] != '.'))
            return false;
        /* One that ends in a number is an address out of range, which some resolvers wrap. */
        if (!name[size])
            return strspn(name, DIGITS) < size &&
                   (strncmp(name, "0x", 2) != 0 || strspn(name + 2, DIGITS "abcdef") < size - 2);
        name += size;
    }
}

bool gw_host_parse(kp_span text, gw_host *out)
{
    gw_host host = {0};
    if (text.size && text.data[text.size - 1] == '.' && !memchr(text.data, ':', text.size))
        text.size--;
    if (!text.size || text.size >= sizeof host.name || memchr(text.data, '\0', text.size))
        return false;
    for (size_t i = 0; i < text.size; i++)
        host.name[i] = (char)(text.data[i] | (text.data[i] >= 'A' && text.data[i] <= 'Z') << 5);
    host.is_address = gw_address_parse(host.name, &host.address);
    if (host.is_address)
        gw_address_format(&host.address, host.name);
    else if (!is_name(host.name))
        return false;
    *out = host;
    return true;
}

bool gw_decimal_parse(kp_span text, unsigned most, unsigned *out)
{
    unsigned number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        number = number * 10 + (unsigned)(text.data[i] - '0');
    }
    if (!text.size || text.size > 5 || number > most)
        return false;
    *out = number;
    return true;
}

bool gw_authority_split(kp_span text, kp_span *host, uint16_t *port)
{
    if (!text.size)
        return false;
    bool bracketed = text.data[0] == '[';
    const char *end = memchr(text.data, bracketed ? ']' : ':', text.size);
    size_t size = end ? (size_t)(end - text.data) : text.size;
    kp_span name = kp_span_slice(text, bracketed, size);
    kp_span rest = kp_span_slice(text, size + bracketed, text.size);
    unsigned number = 0;
    if (bracketed && (!end || !memchr(name.data, ':', name.size)))
        return false;
    if (rest.size &&
        (rest.data[0] != ':' ||
         !gw_decimal_parse(kp_span_slice(rest, 1, rest.size), UINT16_MAX, &number) || !number))
        return false;
    *host = name;
    *port = (uint16_t)number;
    return true;
}
