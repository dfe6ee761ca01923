/* What TCP knows of the bytes that were written to a socket. For anything else, counts are zero. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The last bytes written that the peer has not acknowledged. */
size_t gw_tcp_unacknowledged(int fd);
/* Those of them that it cannot have, as opposed to those whose acknowledgement may be delayed.
 * `peer_finished` says that its goodbye has come, which acknowledged all that it had. */
size_t gw_tcp_undelivered(int fd, bool peer_finished);

/* How many more bytes the peer has room for. SIZE_MAX for anything but TCP. */
size_t gw_tcp_window(int fd);
/* While this is on, the socket is writable only when all that was written has been sent. */
void gw_tcp_await_sent(int fd, bool on);
/* Has closing the socket discard what is not sent yet. */
void gw_tcp_discard_unsent(int fd);
