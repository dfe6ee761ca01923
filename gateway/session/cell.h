/* Cells: code whose result the gateway gathers. They wait in the gateway and run one at a time, so
 * another's error never aborts one. Frontends see them on iopub. */
#pragma once

#include "gateway/session/session.h"
#include "kernelproto/collector.h"

#define GW_MAX_QUEUED_CELLS 1024
#define GW_MAX_QUEUED_CODE_BYTES ((size_t)128 << 20)
#define GW_DEFAULT_TIMEOUT_S 30

typedef struct gw_cell gw_cell;

typedef enum {
    GW_CELL_QUEUED,
    GW_CELL_RUNNING,
    GW_CELL_OK,
    GW_CELL_ERROR,
    GW_CELL_TIMEOUT,
    GW_CELL_INTERRUPTED,
    GW_CELL_DIED,
} gw_cell_status;

const char *gw_cell_status_name(gw_cell_status status);

/* Everything in it is copied. */
typedef struct {
    kp_span code;        /* Plain text. */
    double timeout_s;    /* Counted from when it is sent to the kernel. Zero for none. */
    kp_span stdin_lines; /* A JSON array of strings that answer prompts, or empty. */
    kp_span directions;  /* A JSON object for the kernel's launcher (docs/kernel.md), or empty. */
    bool rollback_on_error;
    /* Its result is fetched from the history, so it runs on through a restart of the gateway. */
    bool detached;
} gw_cell_plan;

/* Each may be NULL. Neither is called before gw_cell_submit returns. */
typedef struct {
    /* Each iopub message of the cell, as it comes. */
    void (*output)(void *context, const kp_message *message);
    /* The cell is freed when this returns. */
    void (*done)(void *context, const gw_cell *cell);
} gw_cell_handlers;

/* Wakes the session if need be. `handlers` must be static, or NULL. NULL for a refusal. */
gw_cell *gw_cell_submit(gw_session *session, const gw_caller *caller, const gw_cell_plan *plan,
                        const gw_cell_handlers *handlers, void *context, gw_error *error);
/* Ends a queued cell, or interrupts a running one. `done` follows later. */
void gw_cell_cancel(gw_cell *cell);
/* The same, when nobody will read its result. The next result then reports lost variables. */
void gw_cell_abandon(gw_cell *cell);
/* The cell goes on, and no handler is called again. */
void gw_cell_forget(gw_cell **cell_p);
/* A cell that is queued or running, or NULL. Finished ones are in the history. */
gw_cell *gw_cell_find(gw_session *session, const char *id);

const char *gw_cell_id(const gw_cell *cell);
gw_cell_status gw_cell_status_of(const gw_cell *cell);
/* Whether the variables were lost during the cell, or before it without any cell saying so. */
bool gw_cell_state_lost(const gw_cell *cell);
const kp_collector *gw_cell_collector(const gw_cell *cell);
/* Appends the execution result as an object on one line, also for a cell that is not done. */
void gw_cell_write_result(const gw_cell *cell, kp_buffer *out);
