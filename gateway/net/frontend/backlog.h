/* The messages that one peer has yet to get, in order and in bounded memory. Past the limit, the
 * oldest output makes way, and a line on its cell's stderr says so. Replies, prompts, statuses and
 * errors are never dropped. */
#pragma once

#include "gateway/base/metrics.h"
#include "gateway/net/websocket/websocket.h"

/* What a peer may fall behind by. One that is connected gets a largest message on top. */
#define GW_BACKLOG_BYTES ((size_t)16 << 20)

typedef struct gw_backlog gw_backlog;
typedef void gw_backlog_visit(void *visitor, kp_message *message, uint64_t number);

/* `metrics`, which may be NULL, counts what is dropped. */
gw_backlog *gw_backlog_new(size_t limit_bytes, gw_metrics *metrics);
void gw_backlog_destroy(gw_backlog **backlog_p);
void gw_backlog_set_limit(gw_backlog *backlog, size_t limit_bytes);
void gw_backlog_clear(gw_backlog *backlog);

/* Holds the message and copies the route. False, with nothing added, if what cannot be dropped
 * fills twice the limit. `number` is for a socket's receipt, or zero. */
bool gw_backlog_push(gw_backlog *backlog, kp_message *message, kp_span route, uint64_t number);
/* The oldest message, or NULL. It and its route are borrowed until the next change. */
kp_message *gw_backlog_peek(const gw_backlog *backlog, kp_span *route);
void gw_backlog_pop(gw_backlog *backlog);
/* Of the oldest message that waits, or zero. */
uint64_t gw_backlog_first_number(const gw_backlog *backlog);
/* Visits all that it holds, oldest first, with what was sent and may not have arrived. */
void gw_backlog_list(const gw_backlog *backlog, gw_backlog_visit *visit, void *visitor);
/* Whether the oldest and the newest message go different ways. */
bool gw_backlog_has_other_route(const gw_backlog *backlog);

/* For a WebSocket's `fill`. What is sent is kept until the peer's TCP has acknowledged it. */
void gw_backlog_fill(gw_backlog *backlog, gw_websocket *websocket);
/* For the end of that socket: what lies past `delivered` in its stream will be sent again. */
void gw_backlog_rewind(gw_backlog *backlog, uint64_t delivered);
