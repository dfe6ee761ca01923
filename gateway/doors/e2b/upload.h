#pragma once

#include "gateway/net/http/request.h"

/* POST /files, as a GW_ROUTE_UPLOAD route: a form of files, or one file, plain or in gzip. */
void gw_e2b_upload(gw_request *request);
