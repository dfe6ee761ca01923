/* The finished cells of each session, through every door, kept on disk within a stated limit. All
 * of it happens in the order of the calls, and a change survives the death of the process at once.
 */
#pragma once

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "kernelproto/buffer.h"

/* Past either of these, a session loses its oldest cells. The latest is always kept. */
#define GW_HISTORY_MAX_CELLS 10000
#define GW_HISTORY_MAX_BYTES ((size_t)64 << 20)
/* While this much waits for the database, the history is behind. */
#define GW_HISTORY_QUEUE_BYTES ((size_t)128 << 20)
/* Changes are gathered for this long before they go into the database. */
#define GW_HISTORY_DELAY_MS 250

typedef struct gw_history gw_history;

/* The working folder is the gateway's part of the state folder. */
gw_history *gw_history_open(gw_gateway *gateway, gw_error *error);
/* Blocks until all that waits is written and answered. Destroying does this too. */
void gw_history_flush(gw_history *history);
void gw_history_destroy(gw_history **history_p);

bool gw_history_is_behind(const gw_history *history);
/* `result` is what gw_cell_write_result wrote. Both are copied. While the history is behind, a cell
 * is only counted as omitted, unless it is `required`: start no such cell then. A cell that the
 * session has already is not added again. */
void gw_history_add(gw_history *history, const char *session, const char *cell_id, const char *door,
                    kp_span code, kp_span result, bool required);
/* Calls `found` exactly once, with the result or with the empty span. */
void gw_history_find(gw_history *history, const char *session, const char *cell_id,
                     void (*found)(void *context, kp_span result), void *context);
/* Replaces the history of `to`. Either id may be a snapshot's. The two share their storage. */
void gw_history_copy(gw_history *history, const char *from, const char *to);
void gw_history_drop(gw_history *history, const char *session);

typedef struct {
    kp_span id, door, code, result;
    int64_t ended_unix_us;
} gw_history_cell;

/* These run on another thread. */
typedef struct {
    /* First, with the number of the session's cells that are not kept. */
    void (*begin)(void *context, int64_t omitted);
    /* Then for each cell, oldest first. */
    void (*cell)(void *context, const gw_history_cell *cell);
} gw_history_reader;

/* `reader` must be static. `done` follows later, on the loop. */
void gw_history_read(gw_history *history, const char *session, const gw_history_reader *reader,
                     gw_done *done, void *context);
