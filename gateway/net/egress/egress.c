#include "gateway/net/egress/egress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/config/config.h"
#include "gateway/net/egress/relay.h"
#include "gateway/net/egress/resolver.h"
#include "gateway/store/tally.h"

#define PERIOD_MS 600000

/* Apart, so that no flood of refusals hides a connection that was made. */
static const gw_tally_plan allowances = {"egress.allow.more", PERIOD_MS, 512, 10, true};
static const gw_tally_plan refusals = {"egress.refuse.more", PERIOD_MS, 32, 5, false};

/* One session's use of the proxy. It ends a period after its last connection. */
typedef struct account {
    LIST_ENTRY(account) entry;
    LIST_HEAD(, connection) connections;
    size_t count;
    gw_egress *egress;
    gw_caller caller;
    char session[KP_UUID_SIZE];
    gw_tally allowed, refused;
    gw_timer expiry;
} account;

typedef struct connection {
    LIST_ENTRY(connection) entry;
    account *account;
    json_t *session_policy;
    gw_attempt attempt;
    const gw_proxy_request *request;
    char subject[GW_HOST_SIZE + 8]; /* host:port */
    gw_egress_relay *relay;
    gw_lookup *lookup;
} connection;

struct gw_egress {
    gw_gateway *gateway;
    gw_resolver *resolver;
    LIST_HEAD(, account) accounts;
};

/* The path is left out: it often holds a secret. */
static bool record(connection *self, gw_tally *tally, const char *event, const char *name,
                   json_t *value, gw_error *error)
{
    gw_audit_entry entry = {.event = event,
                            .caller = &self->account->caller,
                            .session = self->account->session,
                            .details = json_pack("{sssissso}", "host", self->attempt.host.name,
                                                 "port", self->attempt.port, "method",
                                                 self->request->method, name, value)};
    return gw_tally_write(tally, self->subject, &entry, error);
}

static void refuse(connection *self, unsigned status, const char *code, const char *reason)
{
    (void)record(self, &self->account->refused, "egress.refuse", "reason", json_string(code), NULL);
    gw_metrics_count(self->account->egress->gateway->metrics, GW_COUNT_EGRESS, "refused");
    gw_error error;
    gw_fail(&error, status, code, "cellgate refused %s: %s", self->subject, reason);
    gw_egress_relay_refuse(self->relay, &error);
}

/* The connection goes to the very addresses that were checked, so a name cannot change between. */
static void resolved(void *context, const gw_resolution *found)
{
    connection *self = context;
    self->lookup = NULL;
    gw_address addresses[GW_MAX_ADDRESSES];
    size_t count = 0;
    json_auto_t *shown = gw_must(json_array());
    for (size_t i = 0; i < found->count; i++) {
        if (!gw_policy_allows_address(&self->attempt, &found->addresses[i], found->is_own[i]))
            continue;
        char text[GW_HOST_SIZE];
        gw_address_format(&found->addresses[i], text);
        json_array_append_new(shown, json_string(text));
        addresses[count++] = found->addresses[i];
    }
    gw_error error;
    if (found->failure) {
        refuse(self, 502, "unresolved", found->failure);
    } else if (!count) {
        refuse(self, 403, "address_not_allowed",
               "its address is private or the gateway's own, and the template does not name it");
    } else if (!record(self, &self->account->allowed, "egress.allow", "addresses",
                       json_incref(shown), &error)) {
        refuse(self, error.status, error.code,
               error.status == 429 ? "the session has reached too many different hosts lately"
                                   : "the audit record could not be written");
    } else {
        gw_metrics_count(self->account->egress->gateway->metrics, GW_COUNT_EGRESS, "allowed");
        gw_egress_relay_connect(self->relay, addresses, count);
    }
}

static void requested(void *context, const gw_proxy_request *request)
{
    connection *self = context;
    self->request = request;
    self->attempt.host = request->host;
    self->attempt.port = request->port;
    bool ipv6 = strchr(request->host.name, ':');
    snprintf(self->subject, sizeof self->subject, ipv6 ? "[%s]:%u" : "%s:%u", request->host.name,
             request->port);
    if (gw_policy_allows_host(&self->attempt))
        self->lookup =
            gw_lookup_start(self->account->egress->resolver, self->account->caller.tenant,
                            self->account, &request->host, resolved, self);
    else
        refuse(self, 403, "host_not_allowed",
               json_array_size(self->session_policy)
                   ? "the session's network policy does not allow it"
                   : "the session has no network access");
}

static void end_connection(void *context)
{
    connection *self = context;
    gw_lookup_cancel(&self->lookup);
    gw_egress_relay_destroy(&self->relay);
    LIST_REMOVE(self, entry);
    if (--self->account->count == 0)
        gw_timer_start(&self->account->expiry, PERIOD_MS);
    json_decref(self->session_policy);
    free(self);
}

static void close_account(void *context)
{
    account *self = context;
    while (!LIST_EMPTY(&self->connections))
        end_connection(LIST_FIRST(&self->connections));
    gw_tally_flush(&self->allowed);
    gw_tally_flush(&self->refused);
    gw_timer_stop(&self->expiry);
    LIST_REMOVE(self, entry);
    free(self);
}

static account *open_account(gw_egress *egress, const gw_egress_user *user)
{
    account *self = gw_alloc(sizeof *self);
    *self = (account){.egress = egress, .caller.door = "sandbox"};
    snprintf(self->caller.tenant, sizeof self->caller.tenant, "%s", user->tenant);
    snprintf(self->session, sizeof self->session, "%s", user->id);
    gw_tally_init(&self->allowed, egress->gateway, &allowances, user->tenant, user->id);
    gw_tally_init(&self->refused, egress->gateway, &refusals, user->tenant, user->id);
    gw_timer_init(&self->expiry, egress->gateway->loop, close_account, self);
    LIST_INSERT_HEAD(&egress->accounts, self, entry);
    return self;
}

/* NULL if the session may not have another connection. */
static account *find_room(gw_egress *egress, const gw_egress_user *user)
{
    size_t all = 0, tenants = 0;
    account *own = NULL, *other;
    LIST_FOREACH (other, &egress->accounts, entry) {
        all += other->count;
        tenants += strcmp(other->caller.tenant, user->tenant) ? 0 : other->count;
        own = strcmp(other->session, user->id) ? own : other;
    }
    if (all >= GW_MAX_EGRESS || tenants >= GW_MAX_EGRESS_PER_TENANT ||
        (own && own->count >= GW_MAX_EGRESS_PER_SESSION))
        return NULL;
    return own ? own : open_account(egress, user);
}

/* The channel needs no owner: it goes when the sandbox has read this, or with the link. */
static void turn_away(gw_egress *egress, sb_channel *channel)
{
    gw_error error;
    gw_fail(&error, 503, "too_many_connections",
            "cellgate's proxy has too many connections: %d for a session, %d for a tenant or %d "
            "in all",
            GW_MAX_EGRESS_PER_SESSION, GW_MAX_EGRESS_PER_TENANT, GW_MAX_EGRESS);
    kp_buffer_auto answer = {0};
    gw_head_write_refusal(&error, &answer);
    gw_metrics_count(egress->gateway->metrics, GW_COUNT_EGRESS, "over_limit");
    if (!answer.status && sb_channel_write(channel, answer.data, answer.size) == 0)
        sb_channel_end(channel);
    else
        sb_channel_close(&channel);
}

void gw_egress_serve(gw_egress *egress, const gw_egress_user *user, sb_channel *channel)
{
    static const gw_egress_relay_handlers handlers = {requested, end_connection};
    account *owner = find_room(egress, user);
    if (!owner) {
        turn_away(egress, channel);
        return;
    }
    connection *self = gw_alloc(sizeof *self);
    self->account = owner;
    self->attempt.session_policy = self->session_policy = json_incref(user->allow);
    const gw_config *config = egress->gateway->config;
    for (size_t i = 0; i < config->template_count; i++)
        if (!strcmp(config->templates[i].name, user->template_name))
            self->attempt.template_policy = config->templates[i].allow;
    LIST_INSERT_HEAD(&owner->connections, self, entry);
    owner->count++;
    gw_timer_stop(&owner->expiry);
    self->relay = gw_egress_relay_new(egress->gateway->loop, channel, &handlers, self);
}

static void set_default(json_t *env, const char *name, const char *other_name, const char *value)
{
    if (json_object_get(env, name) || json_object_get(env, other_name))
        return;
    json_object_set_new(env, name, json_string(value));
    json_object_set_new(env, other_name, json_string(value));
}

void gw_egress_add_env(const json_t *policy, json_t *env)
{
    /* Loopback is the sandbox's own, unless the operator gives it the gateway's. */
    static const char *const local[] = {"localhost", "127.0.0.1", "::1"};
    kp_buffer_auto direct = {0};
    for (size_t i = 0; i < sizeof local / sizeof *local; i++)
        if (!gw_policy_names(policy, local[i]))
            kp_buffer_format(&direct, "%s%s", direct.size ? "," : "", local[i]);
    char url[32];
    snprintf(url, sizeof url, "http://127.0.0.1:%d", SB_PROXY_PORT);
    set_default(env, "http_proxy", "HTTP_PROXY", url);
    set_default(env, "https_proxy", "HTTPS_PROXY", url);
    set_default(env, "no_proxy", "NO_PROXY", kp_buffer_span(&direct).data);
}

gw_egress *gw_egress_new(gw_gateway *gateway, gw_error *error)
{
    const gw_config *config = gateway->config;
    for (size_t i = 0; i < config->template_count; i++) {
        gw_error cause;
        if (gw_policy_check(config->templates[i].allow, &cause))
            continue;
        gw_fail(error, 400, "invalid_config", "The template %s: %s", config->templates[i].name,
                cause.message);
        return NULL;
    }
    gw_egress *egress = gw_alloc(sizeof *egress);
    *egress = (gw_egress){.gateway = gateway, .resolver = gw_resolver_new(gateway->loop)};
    return egress;
}

void gw_egress_destroy(gw_egress **egress_p)
{
    gw_egress *egress = *egress_p;
    if (!egress)
        return;
    while (!LIST_EMPTY(&egress->accounts))
        close_account(LIST_FIRST(&egress->accounts));
    gw_resolver_destroy(&egress->resolver);
    free(egress);
    *egress_p = NULL;
}
