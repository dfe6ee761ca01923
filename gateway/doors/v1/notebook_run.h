/* POST /v1/notebooks/run. */
#pragma once

#include <sys/queue.h>

#include "gateway/net/http/request.h"

/* Those that are under way. Start it zeroed. */
typedef LIST_HEAD(, gw_notebook_run) gw_notebook_runs;

/* Answers the request. */
void gw_notebook_run_start(gw_notebook_runs *runs, gw_request *request);
/* Appends the caller's templates, as notebooks/kernel.h takes them. */
void gw_notebook_write_offers(gw_gateway *gateway, const gw_caller *caller, kp_buffer *out);
