/* The topics of one iopub client. libzmq would keep any number of them. */
#pragma once

#include <czmq.h>

#include "kernelproto/span.h"

/* Jupyter's clients have one, which is empty. */
#define GW_MAX_SUBSCRIPTIONS 64
#define GW_MAX_TOPIC_BYTES 255

/* It starts zeroed. */
typedef struct {
    zframe_t *topics[GW_MAX_SUBSCRIPTIONS];
    size_t count;
} gw_subscriptions;

void gw_subscriptions_release(gw_subscriptions *subscriptions);
/* Takes a byte of one to subscribe or zero to unsubscribe, and the topic. A change is sent on to
 * the XSUB socket, and anything else is ignored. False past a limit, or if sending fails. */
bool gw_subscriptions_apply(gw_subscriptions *subscriptions, kp_span request, void *socket);
