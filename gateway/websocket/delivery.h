/* What TCP knows of the bytes that were written to a socket. For anything else, both give zero. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The last bytes written that the peer has not acknowledged. */
size_t gw_tcp_unacknowledged(int fd);
/* Those of them that it cannot have, as opposed to those whose acknowledgement may be delayed.
 * `peer_finished` says that its goodbye has come, which acknowledged all that it had. */
size_t gw_tcp_undelivered(int fd, bool peer_finished);
