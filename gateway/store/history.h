/* The finished cells of each session, through every door, kept on disk within a stated limit. All
 * of it happens off the loop, in the order of the calls. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/gateway.h"
#include "kernelproto/buffer.h"

typedef struct gw_history gw_history;

/* The working folder is the gateway's part of the state folder. */
gw_history *gw_history_open(gw_gateway *gateway, gw_error *error);
/* Writes what is still waiting. */
void gw_history_destroy(gw_history **history_p);

/* `result` is what gw_cell_write_result wrote. Both are copied. */
void gw_history_add(gw_history *history, const char *session, const char *cell_id, const char *door,
                    kp_span code, kp_span result);
/* Calls `found` exactly once, with the result or with the empty span. */
void gw_history_find(gw_history *history, const char *session, const char *cell_id,
                     void (*found)(void *context, kp_span result), void *context);
/* Replaces the history of `to`. Either id may be a snapshot's. */
void gw_history_copy(gw_history *history, const char *from, const char *to);
void gw_history_drop(gw_history *history, const char *session);
