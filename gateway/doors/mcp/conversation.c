#include "gateway/doors/mcp/conversation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/doors/mcp/labels.h"
#include "sandbox/smallfile.h"

/* {"key", "version"}. Without a version, a named sandbox was given the default timeouts. */
static const char note_name[] = "mcp.conversation.1";

#define NOTE_VERSION 2

struct gw_mcp_conversation {
    TAILQ_ENTRY(gw_mcp_conversation) link;
    gw_mcp_conversations *owner; /* NULL once it has ended, while its session is still starting. */
    char key[GW_MCP_KEY_SIZE];
    char session_id[KP_UUID_SIZE]; /* "" until it has had one. */
    gw_caller caller;
    STAILQ_HEAD(, gw_mcp_waiter) waiters; /* Not empty while a session is starting. */
};

static bool write_note(gw_session *session, const char *key, gw_error *error)
{
    json_t *note = json_pack("{ss si}", "key", key, "version", NOTE_VERSION);
    return gw_session_set_note(session, note_name, note, error);
}

/* If a step fails, the next start repeats it. */
static void drop_default_timeouts(const gw_config *config, gw_session *session)
{
    const json_t *note = gw_session_note(session, note_name);
    const char *key = sb_json_text(note, "key");
    if (json_object_get(note, "version") ||
        strncmp(key, GW_MCP_NAMED_KEY, strlen(GW_MCP_NAMED_KEY)) != 0)
        return;
    const gw_session_facts *facts = gw_session_facts_of(session);
    bool idles = facts->idle_timeout_s == GW_MCP_IDLE_TIMEOUT_S ||
                 facts->idle_timeout_s == config->idle_timeout_s;
    gw_error ignored;
    if ((!idles || gw_session_set_idle_timeout(session, 0, &ignored)) &&
        (!facts->expires_unix_us || gw_session_set_ttl(session, GW_SELF, 0, &ignored)))
        (void)write_note(session, key, &ignored);
}

void gw_mcp_conversations_init(gw_mcp_conversations *conversations, gw_gateway *gateway)
{
    conversations->gateway = gateway;
    TAILQ_INIT(&conversations->all);
    for (gw_session *each = NULL; (each = gw_session_next(gateway, GW_SELF, each));) {
        drop_default_timeouts(gateway->config, each);
        gw_mcp_labels_pin_all(gateway, each);
    }
}

static void forget(gw_mcp_conversation *self)
{
    TAILQ_REMOVE(&self->owner->all, self, link);
    self->owner = NULL;
    if (STAILQ_EMPTY(&self->waiters))
        free(self);
}

void gw_mcp_conversations_release(gw_mcp_conversations *conversations)
{
    for (gw_mcp_conversation *each = TAILQ_FIRST(&conversations->all), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        forget(each);
    }
}

static gw_mcp_conversation *add(gw_mcp_conversations *conversations, const gw_caller *caller,
                                const char *key)
{
    size_t count = 0;
    gw_mcp_conversation *each, *stalest = NULL;
    TAILQ_FOREACH (each, &conversations->all, link)
        if (!strcmp(each->caller.tenant, caller->tenant)) {
            count++;
            stalest = STAILQ_EMPTY(&each->waiters) ? each : stalest;
        }
    gw_mcp_conversation *self = gw_alloc(sizeof *self);
    self->owner = conversations;
    self->caller = *caller;
    snprintf(self->key, sizeof self->key, "%s", key);
    STAILQ_INIT(&self->waiters);
    TAILQ_INSERT_HEAD(&conversations->all, self, link);
    if (count >= GW_MCP_MAX_CONVERSATIONS && stalest)
        forget(stalest);
    return self;
}

static gw_mcp_conversation *recover(gw_mcp_conversations *conversations, const gw_caller *caller,
                                    const char *key)
{
    gw_session *session = NULL;
    while ((session = gw_session_next(conversations->gateway, caller, session))) {
        const gw_session_facts *facts = gw_session_facts_of(session);
        /* The operator sees every tenant's sessions, whose keys may equal its own. */
        if (strcmp(facts->tenant, caller->tenant) != 0 ||
            strcmp(sb_json_text(gw_session_note(session, note_name), "key"), key) != 0)
            continue;
        gw_mcp_conversation *self = add(conversations, caller, key);
        memcpy(self->session_id, facts->id, sizeof self->session_id);
        return self;
    }
    return NULL;
}

gw_mcp_conversation *gw_mcp_conversation_find(gw_mcp_conversations *conversations,
                                              const gw_caller *caller, const char *key)
{
    gw_mcp_conversation *each;
    TAILQ_FOREACH (each, &conversations->all, link)
        if (!strcmp(each->key, key) && !strcmp(each->caller.tenant, caller->tenant)) {
            TAILQ_REMOVE(&conversations->all, each, link);
            TAILQ_INSERT_HEAD(&conversations->all, each, link);
            return each;
        }
    return recover(conversations, caller, key);
}

gw_mcp_conversation *gw_mcp_conversation_open(gw_mcp_conversations *conversations,
                                              const gw_caller *caller, const char *key)
{
    gw_mcp_conversation *self = gw_mcp_conversation_find(conversations, caller, key);
    return self ? self : add(conversations, caller, key);
}

static gw_session *session_of(const gw_mcp_conversation *self, const gw_caller *caller)
{
    gw_error missing;
    return gw_session_find(self->owner->gateway, caller, self->session_id, &missing);
}

void gw_mcp_conversation_end(gw_mcp_conversation *conversation, const gw_caller *caller,
                             gw_done *done, void *context)
{
    gw_gateway *gateway = conversation->owner->gateway;
    gw_session *session = session_of(conversation, caller);
    forget(conversation);
    if (!session) {
        done(context, NULL);
        return;
    }
    gw_mcp_labels_delete_all(gateway, session, caller);
    gw_session_delete(session, caller, done, context);
}

static bool adopt(gw_mcp_conversation *self, gw_session *session, gw_error *error)
{
    if (!self->owner)
        return gw_fail(error, 404, "session_not_found", "The conversation has ended.");
    if (!write_note(session, self->key, error))
        return false;
    STAILQ_FIRST(&self->waiters)->replaced = *self->session_id;
    memcpy(self->session_id, gw_session_facts_of(session)->id, sizeof self->session_id);
    return true;
}

static void on_created(void *context, gw_session *session, const gw_error *error)
{
    gw_mcp_conversation *self = context;
    gw_error refusal;
    if (!error && !adopt(self, session, &refusal)) {
        gw_session_delete(session, &self->caller, NULL, NULL);
        error = &refusal;
    }
    for (gw_mcp_waiter *waiter; (waiter = STAILQ_FIRST(&self->waiters));) {
        STAILQ_REMOVE_HEAD(&self->waiters, link);
        waiter->ready(waiter->context, error ? NULL : session, error);
    }
    if (!self->owner)
        free(self);
}

void gw_mcp_conversation_wait(gw_mcp_conversation *conversation, const gw_caller *caller,
                              kp_span request, gw_mcp_waiter *waiter)
{
    gw_session *session = session_of(conversation, caller);
    if (session) {
        waiter->ready(waiter->context, session, NULL);
        return;
    }
    bool starting = !STAILQ_EMPTY(&conversation->waiters);
    STAILQ_INSERT_TAIL(&conversation->waiters, waiter, link);
    if (starting)
        return;
    conversation->caller = *caller;
    gw_session_create(conversation->owner->gateway, caller, request, false, on_created,
                      conversation);
}
