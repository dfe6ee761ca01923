/* Applies gateway/output/filter.h to a session, unless its template has `trusted_output`. Both
 * functions return a new reference. */
#pragma once

#include "gateway/output/filter.h"
#include "gateway/session/session.h"

/* A kernel's message as the session's frontends may get it. If it has no frontend, nothing is
 * checked, so the result must not be kept for a later one. */
kp_message *gw_session_filter_output(gw_session *session, kp_message *message);
/* A frontend's message as the kernel should get it. */
kp_message *gw_session_unmark_input(gw_session *session, kp_message *message);
