#include "gateway/access/access.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/access/secret.h"
#include "gateway/base/clock.h"
#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/config/setting.h"
#include "gateway/store/records.h"
#include "gateway/store/tally.h"
#include "sandbox/smallfile.h"

#define TOKEN_KIND "token"
#define ADMIN_KIND "administrator"
#define RECORD_VERSION 1
#define ID_SIZE 17
#define SALT_SIZE 33

static const gw_tally_plan failed_logins = {
    .summary_event = "login.fail.more", .period_ms = 3600000, .subjects = 8, .records_each = 10};

struct gw_access {
    gw_gateway *gateway;
    gw_tenants *tenants;
    char *admin_token;
    char admin_id[sizeof GW_ADMIN_TENANT + ID_SIZE], admin_digest[GW_DIGEST_SIZE];
    json_t *tokens; /* The stored records, by id. */
    json_t *ids;    /* Of the tokens that are good, by digest. */
    gw_grant *grants;
    gw_tally failures;
};

/* The id changes with the token, so that what an earlier token was granted ends with it. */
static bool identify_admin(gw_access *access, gw_error *error)
{
    json_auto_t *all = gw_records_load(access->gateway->records, ADMIN_KIND, error);
    if (!all)
        return false;
    const json_t *stored = json_object_get(all, GW_ADMIN_TENANT);
    char salt[SALT_SIZE], digest[GW_DIGEST_SIZE], suffix[ID_SIZE];
    snprintf(salt, sizeof salt, "%s", sb_json_text(stored, "salt"));
    gw_secret_digest(access->admin_token, salt, digest);
    if (!strcmp(digest, sb_json_text(stored, "digest"))) {
        snprintf(access->admin_id, sizeof access->admin_id, "%s", sb_json_text(stored, "id"));
        return true;
    }
    gw_secret_random_hex(salt, sizeof salt);
    gw_secret_random_hex(suffix, sizeof suffix);
    gw_secret_digest(access->admin_token, salt, digest);
    snprintf(access->admin_id, sizeof access->admin_id, GW_ADMIN_TENANT "-%s", suffix);
    json_auto_t *record = json_pack("{sissssss}", "v", RECORD_VERSION, "id", access->admin_id,
                                    "salt", salt, "digest", digest);
    return gw_records_put(access->gateway->records, ADMIN_KIND, GW_ADMIN_TENANT, record, error);
}

static void enable(gw_access *access, const char *id, const json_t *record)
{
    json_object_set_new(access->ids, sb_json_text(record, "digest"), json_string(id));
    gw_tenants_get(access->tenants, sb_json_text(record, "tenant"));
}

static bool load_tokens(gw_access *access, gw_error *error)
{
    access->tokens = gw_records_load(access->gateway->records, TOKEN_KIND, error);
    const char *id;
    json_t *record;
    json_object_foreach (access->tokens, id, record) {
        /* A later format may restrict a token in ways that this program would not enforce. */
        if (json_integer_value(json_object_get(record, "v")) != RECORD_VERSION)
            return gw_fail(error, 500, "storage_failed",
                           "The token %s was stored by a newer cellgate. Run that one.", id);
        enable(access, id, record);
    }
    return access->tokens != NULL;
}

/* A misspelt name would leave the real tenant without its quotas. */
static void warn_of_unknown_tenants(const gw_access *access)
{
    json_auto_t *known = json_pack("{sn sn}", GW_ADMIN_TENANT, GW_DEFAULT_TENANT);
    const char *id;
    json_t *record;
    json_object_foreach (access->tokens, id, record)
        json_object_set_new(known, sb_json_text(record, "tenant"), json_null());
    const gw_config *config = access->gateway->config;
    for (size_t i = 0; i < config->tenant_count; i++)
        if (!json_object_get(known, config->tenants[i].name))
            gw_log(GW_LOG_WARNING, "tenant.unknown", "tenant", config->tenants[i].name, "reason",
                   "the configuration has a section for it, but no token has that tenant");
}

gw_access *gw_access_open(gw_gateway *gateway, gw_error *error)
{
    gw_access *access = gw_alloc(sizeof *access);
    access->gateway = gateway;
    access->ids = gw_must(json_object());
    gw_tally_init(&access->failures, gateway, &failed_logins, GW_ADMIN_TENANT, "");
    const char *configured = gateway->config->token;
    access->admin_token = configured ? gw_copy_text(configured) : gw_secret_keep(error);
    if (!access->admin_token || !(access->tenants = gw_tenants_open(gateway, error)) ||
        !identify_admin(access, error) || !load_tokens(access, error)) {
        gw_access_destroy(&access);
        return NULL;
    }
    gw_secret_digest(access->admin_token, "", access->admin_digest);
    gw_tenants_get(access->tenants, GW_ADMIN_TENANT);
    warn_of_unknown_tenants(access);
    return access;
}

void gw_access_destroy(gw_access **access_p)
{
    gw_access *access = *access_p;
    if (!access)
        return;
    while (access->grants)
        gw_grant_stop(access->grants);
    gw_tally_flush(&access->failures);
    gw_tenants_destroy(&access->tenants);
    json_decref(access->tokens);
    json_decref(access->ids);
    if (access->admin_token)
        sodium_memzero(access->admin_token, strlen(access->admin_token));
    free(access->admin_token);
    free(access);
    *access_p = NULL;
}

const char *gw_access_admin_token(const gw_access *access)
{
    return access->admin_token;
}

gw_tenants *gw_access_tenants(const gw_access *access)
{
    return access->tenants;
}

static bool refuse(gw_access *access, const gw_caller *caller, const char *reason,
                   const char *message, gw_error *error)
{
    gw_caller stranger = {.door = caller->door};
    memcpy(stranger.peer, caller->peer, sizeof stranger.peer);
    gw_metrics_count(access->gateway->metrics, GW_COUNT_FAILED_LOGINS, caller->door);
    gw_audit_entry entry = {.event = "login.fail",
                            .caller = &stranger,
                            .tenant = GW_ADMIN_TENANT,
                            .details = json_pack("{ss}", "reason", reason)};
    (void)gw_tally_write(&access->failures, caller->peer, &entry, NULL); /* Refused either way. */
    return gw_fail(error, 401, "unauthorized", "%s", message);
}

/* NULL if the token is not good. */
static const char *tenant_of(const gw_access *access, const char *id)
{
    if (!strcmp(id, access->admin_id))
        return GW_ADMIN_TENANT;
    const json_t *record = json_object_get(access->tokens, id);
    bool good = record && json_object_get(access->ids, sb_json_text(record, "digest"));
    return good ? sb_json_text(record, "tenant") : NULL;
}

bool gw_access_readmit(gw_access *access, gw_caller *caller, gw_error *error)
{
    const char *tenant = tenant_of(access, caller->token_id);
    if (!tenant)
        return refuse(access, caller, "revoked", "The token has been revoked or replaced.", error);
    snprintf(caller->tenant, sizeof caller->tenant, "%s", tenant);
    caller->admin = !strcmp(caller->token_id, access->admin_id);
    if (gw_tenant_take_request(gw_tenants_get(access->tenants, tenant), gw_clock_us(), error))
        return true;
    gw_metrics_count(access->gateway->metrics, GW_COUNT_QUOTA_REFUSALS, "requests_per_second");
    return false;
}

/* Only digests are compared, so the time that this takes says nothing about a token. */
bool gw_access_admit(gw_access *access, const char *token, gw_caller *caller, gw_error *error)
{
    if (!token || !*token)
        return refuse(access, caller, "missing",
                      "Send a token, in the header `Authorization: Bearer TOKEN`.", error);
    char digest[GW_DIGEST_SIZE];
    gw_secret_digest(token, "", digest);
    bool is_admin = sodium_memcmp(digest, access->admin_digest, sizeof digest) == 0;
    const char *id = json_string_value(json_object_get(access->ids, digest));
    if (!is_admin && !id)
        return refuse(access, caller, "unknown",
                      "The token is wrong, or has been revoked. Use the one that `cellgate serve` "
                      "printed, or one from `cellgate token create`.",
                      error);
    snprintf(caller->token_id, sizeof caller->token_id, "%s", is_admin ? access->admin_id : id);
    return gw_access_readmit(access, caller, error);
}

static void push(gw_grant **list, gw_grant *grant)
{
    grant->next = *list;
    grant->link = list;
    if (grant->next)
        grant->next->link = &grant->next;
    *list = grant;
}

void gw_grant_start(gw_grant *grant, gw_access *access, const gw_caller *caller,
                    void (*revoked)(void *context), void *context)
{
    gw_grant_stop(grant);
    *grant = (gw_grant){.revoked = revoked, .context = context};
    snprintf(grant->token_id, sizeof grant->token_id, "%s", caller->token_id);
    push(&access->grants, grant);
}

void gw_grant_stop(gw_grant *grant)
{
    if (!grant->link)
        return;
    *grant->link = grant->next;
    if (grant->next)
        grant->next->link = grant->link;
    grant->link = NULL;
}

/* A handler may stop any other grant, so they wait in a list of the usual kind. */
static void end_grants(gw_access *access, const char *id)
{
    gw_grant *ending = NULL;
    for (gw_grant *grant = access->grants, *next; grant; grant = next) {
        next = grant->next;
        if (strcmp(grant->token_id, id) != 0)
            continue;
        gw_grant_stop(grant);
        push(&ending, grant);
    }
    while (ending) {
        gw_grant *grant = ending;
        gw_grant_stop(grant);
        grant->revoked(grant->context);
    }
}

static json_t *describe(const char *id, const json_t *record)
{
    return gw_must(json_pack("{ssssssss}", "id", id, "tenant", sb_json_text(record, "tenant"),
                             "name", sb_json_text(record, "name"), "created_at",
                             sb_json_text(record, "created_at")));
}

static bool audit(gw_access *access, const gw_caller *caller, const char *event, const char *id,
                  const json_t *record, gw_error *error)
{
    gw_audit_entry entry = {
        .event = event,
        .caller = caller,
        .tenant = sb_json_text(record, "tenant"),
        .details = json_pack("{ssss}", "id", id, "name", sb_json_text(record, "name"))};
    return gw_audit_write(access->gateway->audit, &entry, error);
}

static bool check_tenant(const gw_access *access, const char *tenant, gw_error *error)
{
    if (!gw_config_name_is_valid(tenant) || !strcmp(tenant, GW_ADMIN_TENANT))
        return gw_fail(error, 400, "invalid_request",
                       "\"tenant\" must be up to %d letters, digits, dots, dashes and underscores, "
                       "from a letter or digit on, and not \"" GW_ADMIN_TENANT "\".",
                       GW_NAME_SIZE - 1);
    return json_object_size(access->tokens) < GW_MAX_TOKENS ||
           gw_fail(error, 409, "too_many_tokens", "There are %d tokens already. Revoke one first.",
                   GW_MAX_TOKENS);
}

json_t *gw_token_create(gw_access *access, const gw_caller *caller, const char *tenant,
                        const char *name, gw_error *error)
{
    if (!check_tenant(access, tenant, error))
        return NULL;
    char token[GW_TOKEN_SIZE], digest[GW_DIGEST_SIZE], id[ID_SIZE], date[KP_DATE_SIZE];
    gw_secret_make(token);
    gw_secret_digest(token, "", digest);
    gw_secret_random_hex(id, sizeof id);
    kp_date_format(gw_unix_us(), date);
    json_auto_t *record = gw_must(json_pack("{sissssssss}", "v", RECORD_VERSION, "tenant", tenant,
                                            "name", name, "created_at", date, "digest", digest));
    json_t *shown = NULL;
    if (audit(access, caller, "token.create", id, record, error) &&
        gw_records_put(access->gateway->records, TOKEN_KIND, id, record, error)) {
        json_object_set(access->tokens, id, record);
        enable(access, id, record);
        shown = describe(id, record);
        json_object_set_new(shown, "token", json_string(token));
    }
    sodium_memzero(token, sizeof token);
    return shown;
}

json_t *gw_token_list(const gw_access *access)
{
    json_t *list = gw_must(json_array()), *record;
    const char *id;
    json_object_foreach (access->tokens, id, record)
        json_array_append_new(list, describe(id, record));
    return list;
}

bool gw_token_revoke(gw_access *access, const gw_caller *caller, const char *id, gw_error *error)
{
    const json_t *record = json_object_get(access->tokens, id);
    /* The id is not quoted: it may be a token that was given in its place. */
    if (!record)
        return gw_fail(error, 404, "token_not_found",
                       "No token has that id. `cellgate token list` shows the ids.");
    json_object_del(access->ids, sb_json_text(record, "digest"));
    /* A full disk must not keep a leaked token alive. */
    (void)audit(access, caller, "token.revoke", id, record, NULL);
    end_grants(access, id);
    if (!gw_records_delete(access->gateway->records, TOKEN_KIND, id, error))
        return false;
    json_object_del(access->tokens, id);
    return true;
}
