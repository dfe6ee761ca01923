/* Makes and binds the libzmq sockets of a kernel. czmq's zsock is not used: it aborts when
 * descriptors run out, and takes the process's signals. */
#pragma once

#include "gateway/zeromq/ports.h"

/* The socket for one channel, bound as gw_ports_open describes. NULL with an error. */
void *gw_zeromq_bind(kp_connection *connection, kp_channel channel, const gw_ports_plan *plan,
                     gw_error *error);
/* For the options that are an int. False with errno set. */
bool gw_zeromq_set(void *socket, int option, int value);
/* Zero on failure. */
int gw_zeromq_get(void *socket, int option);
