/* What a door starts from: routes and requests, and the sessions that they name. */
#pragma once

#include "gateway/net/http/door.h"
#include "gateway/session/session.h"

/* The caller's session that {id} names. On failure, it has answered the request. */
gw_session *gw_request_session(gw_request *request);
