/* /api/kernels/{id}/channels. A client is known by its kernel, its token and its `session_id`. When
 * its socket ends, what it misses is kept, and a socket with the same three gets it in order,
 * also from the next gateway. */
#pragma once

#include "gateway/doors/jupyter/door.h"

#define GW_AWAY_MS ((int64_t)12 * 3600 * 1000)
#define GW_MAX_AWAY_CLIENTS 8 /* Of one kernel. The one that left first makes way. */
/* Until a prompt gets end of input, if its client said goodbye, and if it just vanished. */
#define GW_PROMPT_AFTER_CLOSE_MS 2000
#define GW_PROMPT_AFTER_LOSS_MS 60000

/* Adopts the clients that an earlier gateway kept. */
void gw_channels_start(gw_jupyter *door);
bool gw_channels_any_open(gw_jupyter *door, const gw_session *session);
/* Frontends take the status `restarting` for a crash. Between these two calls they are spared it,
 * as Jupyter Server spares them during a restart that one of them asked for. */
void gw_channels_begin_restart(gw_jupyter *door, const gw_session *session);
void gw_channels_end_restart(gw_jupyter *door, const gw_session *session);
/* The core has ended every client by now. */
void gw_channels_stop(gw_jupyter *door);
