/* Code contexts. The default one is the kernel's own namespace, which every door sees. The others
 * are further namespaces in that kernel, which its launcher makes when a cell first names them. */
#pragma once

#include "gateway/net/http/request.h"
#include "gateway/session/session.h"

/* Appends the directions (docs/kernel.md) for the body of an /execute call. */
bool gw_e2b_write_directions(gw_gateway *gateway, gw_session *session, kp_span body, kp_buffer *out,
                             gw_error *error);
