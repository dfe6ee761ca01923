/* The libzmq sockets that route replies and match subscriptions. They are inproc, so no bytes from
 * outside reach libzmq. czmq's zsock is not used: it aborts when descriptors run out, and takes the
 * process's signals. */
#pragma once

#include "kernelproto/message.h"

/* A ROUTER, or for iopub an XPUB. NULL with errno set. */
void *gw_zeromq_bind(void *zeromq, kp_channel channel);
/* One client's end of `bound`: a DEALER with that identity, or an XSUB. NULL with errno set. */
void *gw_zeromq_connect(void *zeromq, kp_channel channel, void *bound, kp_span identity);
/* For the options that are an int. False with errno set. */
bool gw_zeromq_set(void *socket, int option, int value);
/* Zero on failure. */
int gw_zeromq_get(void *socket, int option);
