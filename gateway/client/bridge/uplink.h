/* A client's WebSocket to a kernel of a gateway. If it breaks, it is opened again under the same
 * session_id, and the gateway replays what was missed. A request is never sent twice. */
#pragma once

#include "gateway/base/loop.h"
#include "gateway/client/cli/remote.h"
#include "kernelproto/message.h"

#define GW_UPLINK_MAX_MESSAGE_BYTES ((size_t)1025 << 20) /* Above any gateway's limit. */

typedef struct gw_uplink gw_uplink;

/* They are called from the loop, and must not destroy the uplink. */
typedef struct {
    void (*message)(void *context, kp_message *message);
    /* The last call: the kernel is deleted, the token is refused or the gateway stays away. */
    void (*lost)(void *context, const gw_error *why);
} gw_uplink_handlers;

/* Connects in the background. `remote`, `kernel_path` and `handlers` must outlive it. After a
 * failure, it tries again for `retry_s`. */
gw_uplink *gw_uplink_new(gw_loop *loop, const gw_remote *remote, const char *kernel_path,
                         int64_t retry_s, const gw_uplink_handlers *handlers, void *context);
/* Call it outside the loop's handlers. It waits for an attempt that is under way. `returning`
 * asks the gateway to wait for a successor. */
void gw_uplink_destroy(gw_uplink **uplink_p, bool returning);
/* Holds the message until it can be sent. False if too much waits already. */
bool gw_uplink_send(gw_uplink *uplink, kp_message *message);
