/* The requests that a session's kernel has yet to answer, and the way back for what it sends. */
#include "gateway/session/internal.h"

/* Half an answer, or none with nothing running, is looked into after this long. */
#define PROBE_AFTER_US (GW_SECOND_US / 2)
/* No probe can follow a request on control or to a subshell, so those expire. */
#define HALF_ANSWERED_US (10 * GW_SECOND_US)
#define UNANSWERED_US (600LL * GW_SECOND_US)

static bool is_on_main_shell(const gw_pending *self)
{
    return self->message->channel == KP_SHELL && !*self->message->self.subshell;
}

static bool expects_reply(const gw_pending *self)
{
    const char *end = strrchr(self->message->self.type, '_');
    return end && !strcmp(end, "_request");
}

static bool is_answered(const gw_pending *self)
{
    if (self->message->channel == KP_CONTROL)
        return self->replied;
    return self->idle && (self->replied || !expects_reply(self));
}

gw_pending *gw_pending_add(gw_session *session, kp_message *message, gw_client *client,
                           kp_span route)
{
    gw_pending *self = gw_alloc(sizeof *self + route.size);
    *self = (gw_pending){.message = kp_message_hold(message),
                         .client = client,
                         .route = {(char *)(self + 1), route.size},
                         .number = ++session->last_number};
    if (route.size)
        memcpy(self + 1, route.data, route.size);
    *session->pending_end = self;
    session->pending_end = &self->next;
    session->pending_count++;
    session->pending_bytes += message->size;
    return self;
}

void gw_pending_unlist(gw_session *session, gw_pending *pending)
{
    gw_pending **link = &session->pending;
    while (*link != pending)
        link = &(*link)->next;
    *link = pending->next;
    if (!pending->next)
        session->pending_end = link;
    session->pending_count--;
    session->pending_bytes -= pending->message->size;
    gw_journal_add_end(session, pending->number);
}

void gw_pending_destroy(gw_pending **pending_p)
{
    kp_message_release(&(*pending_p)->message);
    kp_message_release(&(*pending_p)->answer);
    free(*pending_p);
    *pending_p = NULL;
}

/* `cause` is NULL for one that ran its course. Handlers may do anything to the session. */
static void close_pending(gw_session *session, gw_pending *self, const char *cause)
{
    if (self == gw_pending_current(session))
        gw_interrupt_stop(session);
    gw_pending_unlist(session, self);
    gw_session_use(session);
    gw_session_wake_up(session);
    if (!self->replied && expects_reply(self))
        gw_client_refuse(self->client, self->message, self->route,
                         cause ? cause : "the kernel sent no reply");
    if (!self->idle && self->message->channel == KP_SHELL)
        gw_clients_announce(session, "idle", self->message->parts.header);
    if (self->cell)
        gw_cell_conclude(self->cell, cause);
    gw_pending_destroy(&self);
}

void gw_pending_send(gw_session *session, gw_pending *pending)
{
    if (!gw_kernel_send(session->kernel, pending->message)) {
        close_pending(session, pending, "too much is waiting for the kernel to read it");
        return;
    }
    pending->sent = true;
    pending->sent_us = pending->heard_us = gw_clock_us();
    if (pending->cell)
        gw_cell_begin(pending->cell);
    if (kp_message_is(pending->message, "shutdown_request"))
        session->shutdown_asked =
            !kp_json_is_true(kp_json_get(pending->message->parts.content, "restart"));
}

static gw_pending *first_with(const gw_session *session, bool sent)
{
    gw_pending *self = session->pending;
    while (self && self->sent != sent)
        self = self->next;
    return self;
}

bool gw_pending_any_sent(const gw_session *session)
{
    return first_with(session, true);
}

/* The interrupts for what an earlier gateway left running must not hit a new request. */
static gw_pending *first_to_send(const gw_session *session)
{
    bool held = session->orphaned && session->interrupt.wanted;
    gw_pending *self = session->pending;
    while (self && (self->sent || (held && is_on_main_shell(self))))
        self = self->next;
    return self;
}

void gw_pending_send_all(gw_session *session)
{
    for (gw_pending *self;
         session->has_unsent && session->kernel && (self = first_to_send(session));)
        gw_pending_send(session, self);
    session->has_unsent = session->has_unsent && first_with(session, false);
}

void gw_pending_fail(gw_session *session, bool sent, const char *cause)
{
    gw_session_hold(session);
    if (!sent)
        session->has_unsent = false;
    gw_pending *self;
    for (size_t left = session->pending_count; left > 0 && (self = first_with(session, sent));
         left--)
        close_pending(session, self, cause);
    gw_session_release(&session);
}

gw_pending *gw_pending_current(const gw_session *session)
{
    gw_pending *self = session->pending;
    while (self && !(self->sent && is_on_main_shell(self)))
        self = self->next;
    return self;
}

void gw_answer_prompt(gw_session *session, kp_span parent, kp_span value)
{
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{\"status\":\"ok\",\"value\":");
    kp_buffer_add(&content, value.size ? value : KP_SPAN("\"\\u0004\""));
    kp_buffer_add_text(&content, "}");
    kp_message_auto *reply = NULL;
    kp_draft draft = {KP_STDIN,     "input_reply",    session->facts.id,
                      gw_unix_us(), .parent = parent, .content = kp_buffer_span(&content)};
    /* A kernel that takes no answer is left to the time-out, or to an interrupt. */
    if (session->kernel && kp_message_compose(&draft, &reply) == KP_OK)
        (void)gw_kernel_send(session->kernel, reply);
}

void gw_pending_answer_prompts(gw_session *session)
{
    for (gw_pending *self = session->pending; self && session->kernel; self = self->next) {
        if (!self->prompting || (self->client && !self->answer))
            continue;
        self->prompting = false;
        if (!self->answer || !gw_kernel_send(session->kernel, self->answer))
            gw_answer_prompt(session, (kp_span){0}, (kp_span){0});
        kp_message_release(&self->answer);
    }
}

void gw_pending_forget_client(gw_session *session, const gw_client *client)
{
    for (gw_pending *self = session->pending; self; self = self->next)
        if (self->client == client)
            self->client = NULL;
    gw_pending_answer_prompts(session);
}

void gw_pending_publish_death(gw_session *session, const char *cause)
{
    const gw_pending *self = gw_pending_current(session);
    if (!self || self->replied || !kp_message_is(self->message, "execute_request"))
        return;
    kp_buffer_auto line = {0};
    kp_buffer_format(&line, "The kernel died, and its variables are gone: %s", cause);
    kp_buffer_auto content = {0};
    kp_buffer_add_text(&content, "{\"ename\":\"KernelDied\",\"evalue\":");
    kp_json_write_string(&content, kp_span_of(cause));
    kp_buffer_add_text(&content, ",\"traceback\":[");
    kp_json_write_string(&content, kp_buffer_span(&line));
    kp_buffer_add_text(&content, "]}");
    kp_draft draft = {KP_IOPUB,
                      "error",
                      session->facts.id,
                      gw_unix_us(),
                      .parent = self->message->parts.header,
                      .content = kp_buffer_span(&content)};
    kp_message_auto *error = NULL;
    if (kp_message_compose(&draft, &error) == KP_OK)
        gw_clients_publish(session, error);
}

/* Clients choose their ids and may repeat them. The kernel answers in order. */
static gw_pending *find(const gw_session *session, const kp_message *message)
{
    for (gw_pending *self = session->pending; self; self = self->next) {
        bool has_it = message->channel == KP_IOPUB ? self->idle : self->replied;
        if (self->sent && !has_it && !strcmp(self->message->self.id, message->parent.id) &&
            (!*message->parent.session ||
             !strcmp(self->message->self.session, message->parent.session)))
            return self;
    }
    return NULL;
}

static void take_prompt(gw_session *session, gw_pending *self, kp_message *prompt)
{
    kp_span line = {0};
    if (self && self->client) {
        self->prompting = true;
        gw_client_deliver(self->client, prompt, self->route);
        return;
    }
    if (self && self->own && !self->cell->verdict)
        (void)kp_json_next(kp_buffer_span(&self->cell->stdin_lines), &self->cell->stdin_cursor,
                           NULL, &line); /* With none left, the input ends. */
    gw_answer_prompt(session, prompt->parts.header, line);
}

static bool announces_exit(const kp_message *reply)
{
    kp_span payloads = kp_json_get(reply->parts.content, "payload"), payload;
    for (size_t cursor = 0; kp_json_next(payloads, &cursor, NULL, &payload);)
        if (kp_json_is(kp_json_get(payload, "source"), "ask_exit") &&
            !kp_json_is_true(kp_json_get(payload, "keepkernel")))
            return true;
    return false;
}

static void note(gw_session *session, gw_pending *self, const kp_message *message)
{
    self->heard_us = gw_clock_us();
    if (message->channel != KP_IOPUB) {
        self->replied = true;
        self->prompting = false;
        /* The cell then ends with the kernel, and tells its caller so. */
        if (self->own && announces_exit(message))
            gw_kernel_expect_exit(session->kernel);
    } else if (kp_message_is(message, "status")) {
        self->busy_us = self->busy_us ? self->busy_us : self->heard_us;
        self->idle = kp_message_is_status(message, "idle");
        if (session->interrupt.wanted && !session->interrupt.first_us)
            gw_interrupt_start(session, session->interrupt.insist);
    }
}

static bool is_open(const gw_session *session, const gw_pending *wanted)
{
    const gw_pending *self = session->pending;
    while (self && self != wanted)
        self = self->next;
    return self;
}

void gw_pending_route(void *session, kp_message *message)
{
    gw_session *owner = gw_session_hold(session);
    gw_pending *self = find(owner, message);
    if (message->channel == KP_STDIN) {
        if (kp_message_is(message, "input_request"))
            take_prompt(owner, self, message);
        gw_session_release(&owner);
        return;
    }
    if (self)
        note(owner, self, message);
    else
        gw_session_use(owner);
    kp_message_auto *shown = gw_session_filter_output(owner, message);
    if (message->channel == KP_IOPUB)
        gw_clients_publish(owner, shown);
    else if (self && self->client)
        gw_client_deliver(self->client, shown, self->route);
    /* Each handler may have ended the session, and with it the request. */
    if (self && is_open(owner, self) && self->cell)
        gw_cell_take(self->cell, message);
    if (self && is_open(owner, self) && is_answered(self) &&
        !(self->own && gw_kernel_is_ending(owner->kernel)))
        close_pending(owner, self, NULL);
    gw_session_release(&owner);
}

void gw_pending_note_loss(void *session, kp_message *note)
{
    gw_pending *self = find(session, note);
    kp_buffer_auto text = {0};
    if (self && self->cell &&
        kp_json_read_string(&text, kp_json_get(note->parts.content, "text"))) {
        kp_collector_mark_loss(self->cell->collector, text.data);
        self->cell->saved_state = 0;
    }
    gw_clients_publish(session, note);
}

void gw_pending_settled(void *session)
{
    gw_session *owner = gw_session_hold(session);
    if (owner->orphaned) {
        owner->orphaned = owner->frontend_work = false;
        gw_interrupt_stop(owner);
        gw_session_use(owner);
        gw_session_wake_up(owner);
    }
    for (gw_pending *self; (self = gw_pending_current(owner)) && self->probed;)
        close_pending(owner, self, NULL);
    gw_session_release(&owner);
}

static void probe(gw_session *session, int64_t now_us)
{
    const gw_pending *current = gw_pending_current(session);
    bool runs = current && current->busy_us && !current->idle && !current->replied;
    if (!current || runs || now_us - current->heard_us < PROBE_AFTER_US ||
        gw_kernel_is_settling(session->kernel))
        return;
    for (gw_pending *self = session->pending; self; self = self->next)
        self->probed = self->sent;
    gw_kernel_settle(session->kernel);
}

void gw_pending_check(gw_session *session, int64_t now_us)
{
    if (!session->kernel || session->paused || gw_kernel_is_ending(session->kernel))
        return;
    probe(session, now_us);
    for (gw_pending *self = session->pending; self; self = self->next) {
        bool runs = self->busy_us && !self->idle && !self->replied;
        int64_t limit_us = self->idle || self->replied ? HALF_ANSWERED_US : UNANSWERED_US;
        if (self->sent && !is_on_main_shell(self) && !runs && now_us - self->heard_us > limit_us) {
            close_pending(session, self, NULL);
            return;
        }
    }
}
