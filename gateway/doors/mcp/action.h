/* A tool at work on a session. It knows no transport. */
#pragma once

#include "gateway/doors/mcp/shrink.h"
#include "gateway/session/cell.h"
#include "gateway/session/command.h"

/* Lives inside its owner, who fills in the first group of fields. */
typedef struct {
    gw_gateway *gateway;
    gw_caller caller;
    gw_mcp_tool tool;
    gw_mcp_arguments arguments;
    /* Called exactly once after gw_mcp_action_start or gw_mcp_action_end, perhaps before they
     * return. It may release the action. */
    void (*done)(void *context);
    void *context;

    gw_mcp_content content;
    gw_session *session;
    gw_cell *cell;
    gw_command *command;
    gw_mcp_shrinker shrinker;
    kp_buffer held; /* A cell's result or the start of a file, while its images are scaled down. */
    int64_t file_size;
} gw_mcp_action;

void gw_mcp_action_start(gw_mcp_action *action, gw_session *session);
/* Ends an action that was not started. `error`, which may be NULL, goes to the model. */
void gw_mcp_action_end(gw_mcp_action *action, const gw_error *error);
/* Interrupts a cell or kills a command; the other tools run to their end. `done` may be called
 * before this returns. */
void gw_mcp_action_cancel(gw_mcp_action *action);
void gw_mcp_action_release(gw_mcp_action *action);
