/* Creating, connecting to, pausing, forking and killing sandboxes. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/doors/e2b/process.h"
#include "gateway/session/snapshot.h"

#define MAX_NAME_BYTES 256
#define LEAST_TTL_S 0.001 /* To E2B a timeout of zero means now, and to the core never. */

/* A request that waits for the core. */
typedef struct gw_e2b_call {
    gw_request *request;
    gw_session *session; /* Held. NULL while it is being made. */
    kp_span body;
    double timeout_s;
    char template_id[MAX_NAME_BYTES];
    json_t *key; /* A creation's Idempotency-Key, or NULL. */
    LIST_ENTRY(gw_e2b_call) link;
    bool listed;                 /* In the door's `creations`. */
    struct gw_e2b_call *retries; /* The next request that waits for the same sandbox. */
} call;

/* Answers with the error, if there is one. */
static void end_call(call *self, const gw_error *error)
{
    if (error)
        gw_answer_error(self->request, error);
    gw_session_release(&self->session);
    json_decref(self->key);
    free(self);
}

/* NULL once the request is answered. */
static call *begin_call(gw_request *request)
{
    gw_session *session = NULL;
    if (gw_request_param(request, "id") && !(session = gw_request_session(request)))
        return NULL;
    gw_error error;
    call *self = gw_alloc(sizeof *self);
    *self = (call){.request = request,
                   .session = session ? gw_session_hold(session) : NULL,
                   .timeout_s = GW_E2B_DEFAULT_TIMEOUT_S};
    if (!gw_e2b_read_body(request, &self->body, &error) ||
        !gw_field_number(gw_e2b_member(self->body, "timeout"), "timeout", 0, GW_MAX_SECONDS,
                         &self->timeout_s, &error)) {
        end_call(self, &error);
        return NULL;
    }
    self->timeout_s = self->timeout_s < LEAST_TTL_S ? LEAST_TTL_S : self->timeout_s;
    return self;
}

static bool write_sandbox(const call *self, gw_session *session, kp_buffer *out, gw_error *error)
{
    const char *token = gw_e2b_issue_token(session, gw_request_caller(self->request), error);
    if (!token)
        return false;
    kp_buffer_format(out, "{\"envdAccessToken\":\"%s\",\"trafficAccessToken\":\"%s\",", token,
                     token);
    gw_e2b_write_members(session, out);
    kp_buffer_add_text(out, "}");
    return true;
}

static bool answer_sandbox(const call *self, gw_session *session, unsigned status, gw_error *error)
{
    kp_buffer_auto body = {0};
    if (!write_sandbox(self, session, &body, error))
        return false;
    gw_answer_json(self->request, status, &body);
    return true;
}

/* Appends the member that says what the session starts from. */
static bool write_origin(call *self, kp_buffer *out, gw_error *error)
{
    gw_gateway *gateway = gw_request_gateway(self->request);
    const char *name = self->template_id;
    if (!gw_field_text(gw_e2b_member(self->body, "templateID"), "templateID", self->template_id,
                       sizeof self->template_id, error))
        return false;
    bool configured = false;
    for (size_t i = 0; i < gateway->config->template_count; i++)
        configured |= strcmp(gateway->config->templates[i].name, name) == 0;
    if (!configured &&
        (!*name || strcmp(name, "base") == 0 || strcmp(name, "code-interpreter-v1") == 0)) {
        kp_buffer_add_text(out, "\"template\":\"" GW_DEFAULT_TEMPLATE "\"");
        return true;
    }
    gw_error unused;
    json_auto_t *snapshot =
        configured ? NULL
                   : gw_snapshot_describe(gateway, gw_request_caller(self->request), name, &unused);
    kp_buffer_add_text(out, snapshot ? "\"snapshot\":" : "\"template\":");
    kp_json_write_string(out, kp_span_of(name));
    return true;
}

static void write_member(kp_buffer *out, const char *name, kp_span value)
{
    if (!value.size)
        return;
    kp_buffer_format(out, "%s\"%s\":", out->size && out->data[out->size - 1] == '{' ? "" : ",",
                     name);
    kp_buffer_add(out, value);
}

/* Everything is denied here unless it is allowed, so "deny all" is the one denial that fits. */
static bool write_network(kp_span body, kp_buffer *out, gw_error *error)
{
    static const char *const lacking[] = {
        "allowPublicTraffic", "exposeLocalhostPorts", "dnsServers", "egressProxy",
        "maskRequestHost",    "httpsPorts",           "rules",      NULL};
    kp_span network = gw_e2b_member(body, "network"), rule;
    kp_span allow = gw_e2b_member(network, "allowOut");
    bool closed = kp_span_is(gw_e2b_member(body, "allow_internet_access"), "false");
    for (size_t at = 0; kp_json_next(gw_e2b_member(network, "denyOut"), &at, NULL, &rule);
         closed = true)
        if (!kp_json_is(rule, "0.0.0.0/0"))
            return gw_e2b_refuse(error, "denyOut, other than for all traffic");
    if (allow.size || closed) {
        kp_buffer_add_text(out, ",\"network\":{");
        write_member(out, "allow", allow.size ? allow : KP_SPAN("[]"));
        kp_buffer_add_text(out, "}");
    }
    return gw_e2b_refuse_members(network, lacking, error);
}

static bool write_request(call *self, kp_buffer *out, gw_error *error)
{
    static const char *const lacking[] = {"autoPause", "pausedRetentionSeconds", "mcp",
                                          "iam",       "volumeMounts",           NULL};
    kp_span body = self->body;
    if (kp_json_is_true(kp_json_get(kp_json_get(body, "autoResume"), "enabled")))
        return gw_e2b_refuse(error, "autoResume");
    kp_buffer_add_text(out, "{");
    if (!gw_e2b_refuse_members(body, lacking, error) || !write_origin(self, out, error) ||
        !write_network(body, out, error))
        return false;
    write_member(out, "env", gw_e2b_member(body, "envVars"));
    write_member(out, "metadata", gw_e2b_member(body, "metadata"));
    kp_span memory = gw_e2b_member(body, "memoryMB"), cpus = gw_e2b_member(body, "cpuCount");
    if (memory.size || cpus.size) {
        kp_buffer_add_text(out, ",\"limits\":{");
        write_member(out, "memory_mb", memory);
        write_member(out, "cpus", cpus);
        kp_buffer_add_text(out, "}");
    }
    kp_buffer_format(out, ",\"ttl\":%.3f}", self->timeout_s);
    return out->status == KP_OK || gw_fail(error, 413, "too_large", "The request is too large.");
}

static bool read_key(call *self, gw_error *error)
{
    kp_span key = kp_span_of(gw_request_header(self->request, "Idempotency-Key"));
    if (key.size > MAX_NAME_BYTES)
        return gw_fail(error, 400, "invalid_request", "An Idempotency-Key has at most %d bytes.",
                       MAX_NAME_BYTES);
    self->key = key.size ? gw_json_text(key) : NULL;
    return true;
}

static gw_session *find_made(const call *self)
{
    const gw_caller *caller = gw_request_caller(self->request);
    gw_gateway *gateway = gw_request_gateway(self->request);
    gw_session *session = NULL;
    while (self->key && (session = gw_session_next(gateway, caller, session)))
        if (json_equal(self->key, gw_e2b_recall(session, "key")) &&
            strcmp(gw_session_facts_of(session)->tenant, caller->tenant) == 0)
            break;
    return session;
}

/* True if the call now waits for another with its key. Otherwise later ones will wait for it. */
static bool join_creation(call *self)
{
    if (!self->key)
        return false;
    gw_e2b_state *state = gw_request_state(self->request);
    const char *tenant = gw_request_caller(self->request)->tenant;
    call *first;
    LIST_FOREACH (first, &state->creations, link)
        if (json_equal(first->key, self->key) &&
            strcmp(gw_request_caller(first->request)->tenant, tenant) == 0) {
            self->retries = first->retries;
            first->retries = self;
            return true;
        }
    LIST_INSERT_HEAD(&state->creations, self, link);
    self->listed = true;
    return false;
}

static void unlist(call *self)
{
    if (self->listed)
        LIST_REMOVE(self, link);
    self->listed = false;
}

void gw_e2b_creations_forget(gw_e2b_state *state)
{
    while (!LIST_EMPTY(&state->creations))
        unlist(LIST_FIRST(&state->creations));
}

static void answer_retry(call *self, gw_session *session)
{
    gw_error error;
    end_call(self, answer_sandbox(self, session, 201, &error) ? NULL : &error);
}

static void created(void *context, gw_session *session, const gw_error *failure)
{
    call *self = context, *retry = self->retries;
    gw_error error;
    unlist(self);
    if (!failure &&
        !(gw_e2b_remember(session, "template", gw_json_text(kp_span_of(self->template_id)),
                          &error) &&
          (!self->key || gw_e2b_remember(session, "key", json_incref(self->key), &error)) &&
          answer_sandbox(self, session, 201, &error))) {
        gw_session_delete(session, gw_request_caller(self->request), NULL, NULL);
        failure = &error;
    }
    end_call(self, failure);
    for (call *next; retry; retry = next) {
        next = retry->retries;
        if (failure)
            end_call(retry, failure);
        else
            answer_retry(retry, session);
    }
}

static void create(gw_request *request)
{
    call *self = begin_call(request);
    if (!self)
        return;
    gw_error error;
    if (!read_key(self, &error)) {
        end_call(self, &error);
        return;
    }
    kp_buffer_auto wanted = {0};
    gw_session *made = find_made(self);
    if (made)
        answer_retry(self, made);
    else if (!write_request(self, &wanted, &error))
        end_call(self, &error);
    else if (!join_creation(self))
        gw_session_create(gw_request_gateway(request), gw_request_caller(request),
                          kp_buffer_span(&wanted), false, created, self);
}

static bool set_ttl(const call *self, gw_session *session, gw_error *error)
{
    return gw_session_set_ttl(session, gw_request_caller(self->request), self->timeout_s, error);
}

/* Connecting never shortens a life, so it gives no end to a session that another door made. */
static void connected(void *context, const gw_error *failure)
{
    call *self = context;
    if (failure) {
        end_call(self, failure);
        return;
    }
    gw_error error;
    int64_t expires = gw_session_facts_of(self->session)->expires_unix_us;
    bool was_paused = gw_e2b_recall(self->session, "paused");
    bool extends =
        was_paused || (expires && (double)(expires - gw_unix_us()) < self->timeout_s * 1e6);
    bool answered = (!extends || set_ttl(self, self->session, &error)) &&
                    (!was_paused || gw_e2b_remember(self->session, "paused", NULL, &error)) &&
                    answer_sandbox(self, self->session, was_paused ? 201 : 200, &error);
    end_call(self, answered ? NULL : &error);
}

static bool keeps_memory(const call *self, gw_error *error)
{
    return !kp_span_is(gw_e2b_member(self->body, "memory"), "false") ||
           gw_e2b_refuse(error, "pausing or resuming without memory");
}

static void connect_to(gw_request *request)
{
    static const char *const lacking[] = {"memoryMB", "cpuCount", NULL};
    gw_error error;
    call *self = begin_call(request);
    if (!self)
        return;
    if (!keeps_memory(self, &error) || !gw_e2b_refuse_members(self->body, lacking, &error))
        end_call(self, &error);
    else if (gw_e2b_is_paused(self->session))
        gw_session_resume(self->session, gw_request_caller(request), connected, self);
    else
        connected(self, NULL);
}

static void end_empty(call *self, const gw_error *error)
{
    gw_answer_done(self->request, error);
    end_call(self, NULL);
}

/* A paused sandbox does not expire. */
static void paused(void *context, const gw_error *failure)
{
    call *self = context;
    gw_error error;
    self->timeout_s = 0;
    if (failure) {
        error = *failure;
        if (error.status == 409) /* The SDKs take that for "paused already". */
            error.status = 400;
    }
    bool done = !failure && gw_e2b_remember(self->session, "paused", json_true(), &error) &&
                set_ttl(self, self->session, &error);
    end_empty(self, done ? NULL : &error);
}

static void pause_sandbox(gw_request *request)
{
    gw_error error;
    call *self = begin_call(request);
    if (!self)
        return;
    if (gw_e2b_is_paused(self->session))
        gw_fail(&error, 409, "session_paused", "The sandbox is paused already.");
    if (gw_e2b_is_paused(self->session) || !keeps_memory(self, &error))
        end_call(self, &error);
    else if (gw_session_state(self->session) == GW_BUSY ||
             gw_e2b_has_processes(request, self->session))
        /* Work in flight cannot be stored, but it can be frozen. */
        gw_session_pause(self->session, gw_request_caller(request), paused, self);
    else
        gw_session_hibernate(self->session, gw_request_caller(request), paused, self);
}

static void set_timeout(gw_request *request)
{
    gw_error error;
    call *self = begin_call(request);
    if (self)
        end_empty(self, set_ttl(self, self->session, &error) ? NULL : &error);
}

static bool adopt_copy(const call *self, gw_session *copy, gw_error *error)
{
    static const char *const inherited[] = {"template", "contexts"};
    for (size_t i = 0; i < sizeof inherited / sizeof *inherited; i++) {
        json_t *value = gw_e2b_recall(self->session, inherited[i]);
        if (value && !gw_e2b_remember(copy, inherited[i], json_deep_copy(value), error))
            return false;
    }
    return set_ttl(self, copy, error);
}

static void forked(void *context, gw_session *const *copies, size_t count, const gw_error *failure)
{
    call *self = context;
    gw_error error;
    kp_buffer_auto body = {0};
    for (size_t i = 0; !failure && i < count; i++) {
        kp_buffer_add_text(&body, i ? ",{\"sandbox\":" : "[{\"sandbox\":");
        if (!adopt_copy(self, copies[i], &error) || !write_sandbox(self, copies[i], &body, &error))
            failure = &error;
        kp_buffer_add_text(&body, i + 1 < count ? "}" : "}]");
    }
    for (size_t i = 0; failure == &error && i < count; i++)
        gw_session_delete(copies[i], gw_request_caller(self->request), NULL, NULL);
    if (!failure)
        gw_answer_json(self->request, 201, &body);
    end_call(self, failure);
}

static void fork_sandbox(gw_request *request)
{
    gw_error error;
    int64_t count = 1;
    call *self = begin_call(request);
    if (!self)
        return;
    if (gw_field_integer(gw_e2b_member(self->body, "count"), "count", 1, GW_MAX_FORKS, &count,
                         &error))
        gw_session_fork(self->session, gw_request_caller(request), (size_t)count, forked, self);
    else
        end_call(self, &error);
}

static void kill_sandbox(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        gw_session_delete(session, gw_request_caller(request), gw_answer_done, request);
}

const gw_route gw_e2b_lifecycle_routes[] = {
    {"POST", "/sandboxes", create, 0, NULL},
    {"POST", "/v2/sandboxes", create, 0, NULL},
    {"POST", "/sandboxes/{id}/connect", connect_to, 0, NULL},
    {"POST", "/v2/sandboxes/{id}/connect", connect_to, 0, NULL},
    {"POST", "/sandboxes/{id}/pause", pause_sandbox, 0, NULL},
    {"POST", "/sandboxes/{id}/timeout", set_timeout, 0, NULL},
    {"POST", "/sandboxes/{id}/fork", fork_sandbox, 0, NULL},
    {"DELETE", "/sandboxes/{id}", kill_sandbox, 0, NULL},
    {0},
};
