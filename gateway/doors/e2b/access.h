/* Calls to a sandbox carry no API key, but a token that create or connect gave out. Each such token
 * is good for one session, acts as the key that asked for it, and dies with that key. */
#pragma once

#include "gateway/net/http/request.h"
#include "gateway/session/session.h"

/* Borrowed until the session's note changes. NULL on failure. */
const char *gw_e2b_issue_token(gw_session *session, const gw_caller *caller, gw_error *error);
/* The door's `authenticate`. */
bool gw_e2b_authenticate(const gw_request *request, gw_caller *caller, gw_error *error);

bool gw_e2b_names_sandbox(const gw_request *request);
/* Whether the path is one of envd or of the interpreter. */
bool gw_e2b_is_sandbox_call(const gw_request *request);
/* The running sandbox of such a call. It also refuses any user but the sandbox's own. */
gw_session *gw_e2b_sandbox(const gw_request *request, gw_error *error);
