/* Who is at the other end of a socket, as far as the kernel knows. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    enum {
        GW_PRINCIPAL_UNKNOWN, /* As for a local socket that has been closed. */
        GW_PRINCIPAL_USER,    /* The socket is in this network namespace. */
        GW_PRINCIPAL_ADDRESS, /* It is elsewhere. */
    } kind;
    uid_t user;
    struct in6_addr address; /* IPv4 is mapped. */
} gw_principal;

/* For a connected TCP or Unix socket. */
gw_principal gw_principal_of_peer(int fd);
/* An unknown one equals none. */
bool gw_principal_equals(gw_principal one, gw_principal other);
/* Whether the kernel tells who owns TCP sockets, tried on one that listens. */
bool gw_principal_lookup_works(int listener);
