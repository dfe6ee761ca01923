/* Jupyter's REST API and kernel WebSocket. A Jupyter kernel is a session of ours, with the same id,
 * and a kernelspec is a template. This header is private to the door. */
#pragma once

#include <sys/queue.h>

#include "gateway/doors/common/door.h"

typedef struct gw_jupyter {
    gw_gateway *gateway;
    TAILQ_HEAD(, gw_channel) channels;
    LIST_HEAD(, gw_countdown) countdowns;
    bool stopping; /* The gateway has sent its clients away, so they are not to blame. */
} gw_jupyter;

extern const gw_route gw_jupyter_kernelspec_routes[], gw_jupyter_kernel_routes[],
    gw_jupyter_session_routes[], gw_jupyter_channel_routes[];

/* The body as an object, or empty. Jupyter ignores fields that it does not know, and so does this
 * door. On failure, the request is answered. */
bool gw_jupyter_read_body(gw_request *request, kp_span *out);
