/* A tools/call request over HTTP: its stream, its progress and its cancellation. */
#pragma once

#include "gateway/doors/mcp/conversation.h"
#include "gateway/doors/mcp/tools.h"
#include "gateway/net/http/request.h"
#include "gateway/net/jsonrpc/rpc.h"

#define GW_MCP_MAX_CALLS 1024 /* Of one tenant at once. */

typedef struct gw_mcp_call gw_mcp_call;
typedef LIST_HEAD(gw_mcp_calls, gw_mcp_call) gw_mcp_calls;

/* Where a call runs: in `session`, or else in the conversation's, made from `recipe` if need be. */
typedef struct {
    gw_session *session;
    gw_mcp_conversation *conversation;
    kp_span recipe;
    /* The Mcp-Session-Id, within which request ids are unique. With "", the client cancels by
     * closing the connection. */
    const char *client;
} gw_mcp_place;

/* Answers the request, now or later. */
void gw_mcp_call_start(gw_mcp_calls *calls, gw_request *request, const gw_mcp_message *message,
                       gw_mcp_tool tool, const gw_mcp_place *place);
/* Cancels a client's request, or all of them if `id` is NULL. */
void gw_mcp_calls_cancel(gw_mcp_calls *calls, const gw_caller *caller, const char *client,
                         const kp_span *id);
/* Answers the requests that are open, and lets go of every call. */
void gw_mcp_calls_release(gw_mcp_calls *calls);
