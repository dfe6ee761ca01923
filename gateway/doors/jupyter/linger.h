/* Kernels that go with their client. One that was started with `linger` is deleted once it has had
 * no WebSocket for that long, so a client that is killed leaves nothing behind. */
#pragma once

#include "gateway/doors/jupyter/door.h"

/* The least time for a client to connect after the kernel's start, the gateway's or its own. */
#define GW_AWAIT_CLIENT_S 60

/* Stores the time with the session, and awaits its client. */
bool gw_linger_set(gw_jupyter *door, gw_session *session, int64_t linger_s, gw_error *error);
/* These two start the count again. They do nothing for a kernel without `linger`. */
void gw_linger_await_client(gw_jupyter *door, gw_session *session);
void gw_linger_client_left(gw_jupyter *door, gw_session *session);
void gw_linger_stop(gw_jupyter *door);
