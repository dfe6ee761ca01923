#include "gateway/doors/mcp/call.h"

#include <stdlib.h>
#include <string.h>

#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/doors/mcp/action.h"
#include "gateway/net/http/events.h"

/* Hosts give up on a call that is silent for long, commonly a minute. */
#define PROGRESS_MS 2000

struct gw_mcp_call {
    LIST_ENTRY(gw_mcp_call) link;
    bool listed, stateless, cancelled;
    gw_request *request; /* NULL once it is answered. */
    gw_events *events;
    char client[KP_UUID_SIZE];
    char id[GW_MCP_MAX_ID_BYTES + 1], progress_token[GW_MCP_MAX_ID_BYTES + 1];
    gw_timer progress;
    unsigned beats;
    gw_mcp_waiter waiter;
    gw_mcp_action action;
};

/* A request that was cancelled gets no response, and `response` is then empty. */
static void answer(gw_mcp_call *self, kp_buffer *response)
{
    gw_timer_stop(&self->progress);
    if (self->events)
        gw_events_end(&self->events, kp_buffer_span(response));
    else if (self->request && response->size)
        gw_answer_json(self->request, 200, response);
    else if (self->request)
        gw_answer_empty(self->request, 202);
    self->request = NULL;
}

static void unlist(gw_mcp_call *self)
{
    if (self->listed)
        LIST_REMOVE(self, link);
    self->listed = false;
}

static void on_done(void *context)
{
    gw_mcp_call *self = context;
    kp_buffer_auto members = {0}, response = {0};
    gw_mcp_content_write(&self->action.content, &members);
    if (self->action.session)
        kp_buffer_format(&members, ",\"_meta\":{\"cellgate/session\":\"%s\"}",
                         gw_session_facts_of(self->action.session)->id);
    if (members.status == KP_OK)
        gw_mcp_write_result(&response, kp_span_of(self->id), self->stateless,
                            kp_buffer_span(&members));
    else
        gw_mcp_write_error(&response, kp_span_of(self->id), GW_MCP_INTERNAL_ERROR,
                           "The gateway had no memory for the result.", KP_SPAN(""));
    answer(self, &response);
    unlist(self);
    gw_mcp_action_release(&self->action);
    free(self);
}

/* This may free the call. */
static void cancel(gw_mcp_call *self)
{
    if (self->cancelled)
        return;
    self->cancelled = true;
    answer(self, &(kp_buffer){0});
    gw_mcp_action_cancel(&self->action);
}

/* After a handshake a lost connection is no cancellation, and the tool runs to its end. */
static void on_gone(void *context)
{
    gw_mcp_call *self = context;
    if (*self->client)
        answer(self, &(kp_buffer){0});
    else
        cancel(self);
}

static void on_progress(void *context)
{
    gw_mcp_call *self = context;
    kp_buffer_auto event = {0};
    kp_buffer_format(&event,
                     "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{"
                     "\"progressToken\":%s,\"progress\":%u,\"message\":\"Running\"}}",
                     self->progress_token, ++self->beats * (PROGRESS_MS / 1000));
    gw_events_send(self->events, kp_buffer_span(&event));
    gw_timer_start(&self->progress, PROGRESS_MS);
}

static void on_session(void *context, gw_session *session, const gw_error *error)
{
    gw_mcp_call *self = context;
    if (error || self->cancelled) {
        gw_mcp_action_end(&self->action, error);
        return;
    }
    if (self->waiter.replaced)
        gw_mcp_content_say(&self->action.content,
                           "[The earlier sandbox expired or was deleted. This is a new one, "
                           "without its variables and files.]");
    gw_mcp_action_start(&self->action, session);
}

static bool has_room(const gw_mcp_calls *calls, const gw_caller *caller, gw_error *error)
{
    size_t count = 0;
    const gw_mcp_call *each;
    LIST_FOREACH (each, calls, link)
        count += !strcmp(each->action.caller.tenant, caller->tenant);
    return count <= GW_MCP_MAX_CALLS ||
           gw_fail(error, 429, "too_many_calls",
                   "%d tool calls are under way already. Try again when some have ended.",
                   GW_MCP_MAX_CALLS);
}

static void copy_text(char *out, size_t size, kp_span text)
{
    snprintf(out, size, "%.*s", (int)text.size, text.size ? text.data : "");
}

static gw_mcp_call *call_new(gw_request *request, const gw_mcp_message *message, gw_mcp_tool tool)
{
    gw_mcp_call *self = gw_alloc(sizeof *self);
    self->request = request;
    self->stateless = *message->version;
    copy_text(self->id, sizeof self->id, message->id);
    copy_text(self->progress_token, sizeof self->progress_token, message->progress_token);
    self->waiter = (gw_mcp_waiter){.ready = on_session, .context = self};
    self->action = (gw_mcp_action){.gateway = gw_request_gateway(request),
                                   .caller = *gw_request_caller(request),
                                   .tool = tool,
                                   .done = on_done,
                                   .context = self};
    gw_timer_init(&self->progress, self->action.gateway->loop, on_progress, self);
    return self;
}

void gw_mcp_call_start(gw_mcp_calls *calls, gw_request *request, const gw_mcp_message *message,
                       gw_mcp_tool tool, const gw_mcp_place *place)
{
    static const gw_events_style style = {.sse = true};
    gw_mcp_call *self = call_new(request, message, tool);
    copy_text(self->client, sizeof self->client, kp_span_of(place->client));
    LIST_INSERT_HEAD(calls, self, link);
    self->listed = true;
    gw_error error;
    /* Bad arguments are the tool's failure and not the protocol's, so that the model sees them. */
    if (!has_room(calls, &self->action.caller, &error) ||
        !gw_mcp_tool_parse(tool, kp_json_get(message->params, "arguments"), &self->action.arguments,
                           &error)) {
        gw_mcp_action_end(&self->action, &error);
        return;
    }
    if (gw_request_header_has(request, "Accept", "text/event-stream"))
        self->events = gw_events_start(request, &style);
    if (self->events && *self->progress_token)
        gw_timer_start(&self->progress, PROGRESS_MS);
    gw_request_on_gone(request, on_gone, self);
    if (place->session)
        on_session(self, place->session, NULL);
    else
        gw_mcp_conversation_wait(place->conversation, &self->action.caller, place->recipe,
                                 &self->waiter);
}

void gw_mcp_calls_cancel(gw_mcp_calls *calls, const gw_caller *caller, const char *client,
                         const kp_span *id)
{
    for (gw_mcp_call *each = LIST_FIRST(calls), *next; each && *client; each = next) {
        next = LIST_NEXT(each, link);
        if (!strcmp(each->client, client) && !strcmp(each->action.caller.tenant, caller->tenant) &&
            (!id || gw_mcp_same_id(*id, kp_span_of(each->id))))
            cancel(each);
    }
}

void gw_mcp_calls_release(gw_mcp_calls *calls)
{
    for (gw_mcp_call *each; (each = LIST_FIRST(calls));) {
        unlist(each);
        answer(each, &(kp_buffer){0});
    }
}
