/* The field `script` of an execute request. */
#pragma once

#include "gateway/session/session.h"

/* Checks the field, which may be empty, and appends the directions for its cell. */
bool gw_script_write_directions(gw_gateway *gateway, const gw_session *session, kp_span script,
                                kp_buffer *out, gw_error *error);
