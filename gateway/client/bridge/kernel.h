/* The session that stands behind a bridge, through Jupyter's REST API. Calls block. */
#pragma once

#include "gateway/client/cli/remote.h"
#include "kernelproto/connection.h"

/* The bridge reconnects for this long, or until a longer linger is within the margin of its end.
 * The margin is there because the gateway may notice an outage first. */
#define GW_LEAST_RECONNECT_S 300
#define GW_LINGER_MARGIN_S 60
#define GW_DEFAULT_LINGER_S (GW_LEAST_RECONNECT_S + GW_LINGER_MARGIN_S)

typedef struct {
    const char *connection_file; /* Its path. */
    const char *session;         /* One to join, which is never deleted. NULL makes one. */
    const char *template_name;   /* May be NULL. */
    int64_t linger_s;
} gw_remote_kernel_plan;

/* Appends the kernel's path, /api/kernels/ID. If an earlier bridge with this connection file has
 * left a session, that is restarted, and so keeps its workspace. */
bool gw_remote_kernel_start(const gw_remote *remote, const gw_remote_kernel_plan *plan,
                            const kp_connection *connection, kp_buffer *path, gw_error *error);
/* `action` follows the path, as "/restart" or "". */
bool gw_remote_kernel_call(const gw_remote *remote, const char *method, const char *path,
                           const char *action, gw_error *error);
