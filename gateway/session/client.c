#include "gateway/session/internal.h"

#define STREAM_PIECE_BYTES ((size_t)1 << 20)
#define MAX_OPEN_REQUEST_BYTES ((size_t)256 << 20)

static void end(gw_client *self, const gw_error *why)
{
    const gw_client_handlers *handlers = self->handlers;
    void *context = self->context;
    gw_client_detach(&self);
    handlers->ended(context, why);
}

static void revoked(void *context)
{
    gw_error why = {0};
    gw_fail(&why, 401, "unauthorized", "The token was revoked.");
    end(context, &why);
}

gw_client *gw_client_make(gw_session *session, const gw_client_facts *facts,
                          const gw_client_handlers *handlers, void *context)
{
    gw_client *self = gw_alloc(sizeof *self);
    *self = (gw_client){session->clients, gw_session_hold(session),        *facts, handlers,
                        context,          .number = ++session->last_number};
    session->clients = self;
    gw_grant_start(&self->grant, session->core->gateway->access, &facts->caller, revoked, self);
    return self;
}

gw_client *gw_client_attach(gw_session *session, const gw_caller *caller,
                            const gw_client_handlers *handlers, void *context, gw_error *error)
{
    size_t count = 0;
    for (const gw_client *other = session->clients; other; other = other->next)
        count++;
    if (count >= GW_MAX_CLIENTS) {
        gw_fail(error, 429, "too_many_clients", "A session takes at most %d clients. Close one.",
                GW_MAX_CLIENTS);
        return NULL;
    }
    if (!gw_session_check(session, error))
        return NULL;
    gw_client *self =
        gw_client_make(session, &(gw_client_facts){.caller = *caller}, handlers, context);
    gw_client_set_connected(self, true);
    return self;
}

const gw_client_facts *gw_client_facts_of(const gw_client *client)
{
    return &client->facts;
}

void gw_client_set_connected(gw_client *client, bool connected)
{
    client->session->facts.connections += (unsigned)connected - (unsigned)client->connected;
    client->connected = connected;
}

void gw_client_detach(gw_client **client_p)
{
    gw_client *self = *client_p;
    if (!self)
        return;
    *client_p = NULL;
    gw_client **link = &self->session->clients;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    gw_client_set_connected(self, false);
    gw_grant_stop(&self->grant);
    gw_pending_forget_client(self->session, self);
    if (self->kept)
        gw_journal_add_end(self->session, self->number);
    for (kp_message *missed; (missed = gw_client_take_missed(self));)
        kp_message_release(&missed);
    gw_session_release(&self->session);
    free(self);
}

void gw_clients_end(gw_session *session, const gw_error *why)
{
    while (session->clients)
        end(session->clients, why);
}

void gw_client_deliver(gw_client *client, kp_message *message, kp_span route)
{
    client->message_number = ++client->session->last_number;
    gw_journal_add_delivery(client->session, client, message, client->message_number);
    client->handlers->message(client->context, message, route);
}

static void publish(gw_session *session, kp_message *message)
{
    uint64_t number = ++session->last_number;
    gw_journal_add_delivery(session, NULL, message, number);
    for (gw_client *self = session->clients, *next; self; self = next) {
        next = self->next;
        self->message_number = number;
        self->handlers->message(self->context, message, (kp_span){0});
    }
}

void gw_clients_publish(gw_session *session, kp_message *message)
{
    size_t cursor = 0;
    bool split = false;
    while (session->clients && message->size > STREAM_PIECE_BYTES &&
           kp_message_is(message, "stream")) {
        kp_message_auto *piece = NULL;
        if (kp_message_split(message, STREAM_PIECE_BYTES, &cursor, &piece) != KP_OK || !piece)
            break;
        split = true;
        publish(session, piece);
    }
    if (!split)
        publish(session, message);
}

void gw_clients_announce(gw_session *session, const char *state, kp_span parent)
{
    char content[64];
    snprintf(content, sizeof content, "{\"execution_state\":\"%s\"}", state);
    kp_draft draft = {KP_IOPUB,     "status",         session->facts.id,
                      gw_unix_us(), .parent = parent, .content = kp_span_of(content)};
    kp_message_auto *status = NULL;
    if (session->clients && kp_message_compose(&draft, &status) == KP_OK)
        publish(session, status);
}

void gw_client_refuse(gw_client *client, const kp_message *request, kp_span route,
                      const char *cause)
{
    const char *name = request->self.type, *end = strrchr(name, '_');
    if (!client || !end || strcmp(end, "_request") != 0)
        return;
    char type[KP_MAX_NAME_BYTES + 1];
    snprintf(type, sizeof type, "%.*s_reply", (int)(end - name), name);
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{\"status\":\"error\",\"execution_count\":null,"
                                 "\"ename\":\"KernelError\",\"evalue\":");
    kp_json_write_string(&content, kp_span_of(cause));
    kp_buffer_add_text(&content, ",\"traceback\":[");
    kp_json_write_string(&content, kp_span_of(cause));
    kp_buffer_add_text(&content, "]}");
    kp_draft draft = {request->channel,
                      type,
                      client->session->facts.id,
                      gw_unix_us(),
                      .parent = request->parts.header,
                      .content = kp_buffer_span(&content)};
    kp_message_auto *reply = NULL;
    if (kp_message_compose(&draft, &reply) == KP_OK)
        gw_client_deliver(client, reply, route);
}

/* Completion, inspection, comms and the debugger can all run code. What cannot, frontends poll. */
static bool audit_message(gw_client *self, const kp_message *message, gw_error *error)
{
    static const char *const harmless[] = {"kernel_info_request", "comm_info_request",
                                           "is_complete_request", "history_request"};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (kp_message_is(message, harmless[i]))
            return true;
    /* An answer to a prompt may be a password. */
    kp_span content = message->channel == KP_STDIN ? (kp_span){0} : message->parts.content;
    json_t *details = json_pack("{so ss}", "type", gw_json_text(kp_span_of(message->self.type)),
                                "channel", kp_channel_name(message->channel));
    return gw_session_audit(self->session, &self->facts.caller, "message", content, details, error);
}

static gw_cell *audit_execution(gw_client *self, const kp_message *message, gw_error *error)
{
    kp_span content = message->parts.content, value = kp_json_get(content, "code");
    kp_span expressions = kp_json_get(content, "user_expressions");
    kp_buffer_auto code = {0};
    json_t *details = json_object();
    if (kp_json_next(expressions, &(size_t){0}, NULL, &(kp_span){0}))
        json_object_set_new(details, "user_expressions", gw_json_text(expressions));
    bool is_text = kp_json_read_string(&code, value);
    gw_cell *cell = gw_cell_new(self->session, &self->facts.caller,
                                is_text ? kp_buffer_span(&code) : value, details, error);
    if (cell)
        cell->silent = kp_json_is_true(kp_json_get(content, "silent"));
    return cell;
}

/* Only the client that was asked may answer. */
static void send_answer(gw_client *self, kp_message *message)
{
    gw_session *session = self->session;
    gw_pending *asked = session->pending;
    while (asked && !(asked->client == self && asked->prompting && !asked->answer))
        asked = asked->next;
    gw_error ignored;
    if (!asked) {
        gw_metrics_count(session->core->gateway->metrics, GW_COUNT_DROPPED_MESSAGES, "unasked");
        return;
    }
    gw_session_touch(session);
    gw_session_unpause(session, &self->facts.caller);
    if (audit_message(self, message, &ignored)) {
        asked->answer = kp_message_hold(message);
        gw_pending_answer_prompts(session);
    } else {
        asked->prompting = false;
        gw_answer_prompt(session, (kp_span){0}, (kp_span){0});
    }
}

static bool admit(gw_client *self, const kp_message *message, kp_span route, gw_cell **cell,
                  gw_error *error)
{
    const gw_session *session = self->session;
    if (session->pending_count >= GW_MAX_OPEN_REQUESTS || route.size > GW_MAX_ROUTE_BYTES ||
        session->pending_bytes + message->size > MAX_OPEN_REQUEST_BYTES)
        return gw_fail(error, 429, "queue_full", "too many requests are waiting for the kernel");
    if (!gw_session_check(session, error) || !gw_session_may_queue(session, message->size, error))
        return false;
    if (message->channel == KP_SHELL && kp_message_is(message, "execute_request"))
        return (*cell = audit_execution(self, message, error)) != NULL;
    return audit_message(self, message, error);
}

void gw_client_send(gw_client *client, kp_message *message, kp_span route)
{
    if (message->channel != KP_SHELL && message->channel != KP_CONTROL) {
        if (message->channel == KP_STDIN)
            send_answer(client, message);
        return;
    }
    gw_session *session = gw_session_hold(client->session);
    gw_cell *cell = NULL;
    gw_error error;
    /* The gateway's own requests could take the kernel's key away from it. */
    if (!strncmp(message->self.type, "cellgate_", strlen("cellgate_"))) {
        gw_client_refuse(client, message, route, "that request is reserved for the gateway");
    } else if (!admit(client, message, route, &cell, &error)) {
        gw_client_refuse(client, message, route, error.message);
        gw_clients_announce(session, "idle", message->parts.header);
    } else {
        kp_message_auto *unmarked = gw_session_unmark_input(session, message);
        gw_pending_add(session, unmarked, client, route)->cell = cell;
        session->has_unsent = true;
        if (cell || kp_message_is(message, "comm_msg"))
            gw_session_touch(session);
        gw_session_use(session);
        gw_session_unpause(session, &client->facts.caller);
        gw_session_wake_up(session);
    }
    gw_session_release(&session);
}
