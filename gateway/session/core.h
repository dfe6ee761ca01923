/* The session core, as serve.c uses it. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "sandbox/host.h"

typedef struct gw_core gw_core;

/* Takes the launcher's socket. `host` must outlive the core. */
gw_core *gw_core_new(gw_gateway *gateway, const sb_host *host, int launcher);
/* Finds the stored sessions and their sandboxes again, removes what nobody owns, and begins to boot
 * the templates. */
void gw_core_start(gw_core *core, gw_done *done, void *context);
/* Ends all work in flight, and hibernates every session. One that cannot be saved stays, frozen. */
void gw_core_stop(gw_core *core, gw_done *done, void *context);
/* After the stop. */
void gw_core_destroy(gw_core **core_p);
