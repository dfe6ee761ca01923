/* The session that stands behind a bridge, through Jupyter's REST API. Calls block. */
#pragma once

#include "gateway/cli/remote.h"
#include "kernelproto/connection.h"

/* Long enough to connect again, or for Jupyter to replace a bridge that it has killed. */
/* Longer than the bridge tries to reconnect (uplink.h). */
#define GW_DEFAULT_LINGER_S 360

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
