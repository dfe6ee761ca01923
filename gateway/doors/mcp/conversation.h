/* A conversation ties one client's tool calls to one session, so that the model handles no ids.
 *
 * The session is made at the first call that needs it, since hosts often connect only to list the
 * tools. It carries the conversation's key in a note, so the tie outlives the gateway. */
#pragma once

#include <sys/queue.h>

#include "gateway/session/session.h"

/* Of one tenant, in memory. Past it the least recently used is forgotten. If it has a session, the
 * note brings it back. */
#define GW_MCP_MAX_CONVERSATIONS 1024
#define GW_MCP_KEY_SIZE (GW_NAME_SIZE + 8)
#define GW_MCP_NAMED_KEY "name:" /* The start of the key of a sandbox that a user named. */
/* Clients often go without a word, so a sandbox without a name cannot stay for ever. */
#define GW_MCP_IDLE_TIMEOUT_S 86400

typedef struct gw_mcp_conversation gw_mcp_conversation;

typedef struct {
    gw_gateway *gateway;
    TAILQ_HEAD(, gw_mcp_conversation) all; /* The most recently used first. */
} gw_mcp_conversations;

/* Also lifts the default expiry from what users named under an earlier version. */
void gw_mcp_conversations_init(gw_mcp_conversations *conversations, gw_gateway *gateway);
void gw_mcp_conversations_release(gw_mcp_conversations *conversations);

/* Keys are a tenant's own. Both give a conversation that is borrowed until the next call here.
 * The first gives NULL for one that was never opened, or has ended. */
gw_mcp_conversation *gw_mcp_conversation_find(gw_mcp_conversations *conversations,
                                              const gw_caller *caller, const char *key);
gw_mcp_conversation *gw_mcp_conversation_open(gw_mcp_conversations *conversations,
                                              const gw_caller *caller, const char *key);
/* Deletes its session, and the snapshots that the model took. */
void gw_mcp_conversation_end(gw_mcp_conversation *conversation, const gw_caller *caller,
                             gw_done *done, void *context);

/* Lives inside whatever waits for a session. */
typedef struct gw_mcp_waiter {
    STAILQ_ENTRY(gw_mcp_waiter) link;
    gw_session_done *ready;
    void *context;
    bool replaced; /* Set first, if the session stands in for one that was deleted. */
} gw_mcp_waiter;

/* Calls `ready` exactly once, perhaps before it returns, and in the order of the calls. If there is
 * no session, one is made from `request`, as by gw_session_create. */
void gw_mcp_conversation_wait(gw_mcp_conversation *conversation, const gw_caller *caller,
                              kp_span request, gw_mcp_waiter *waiter);
