/* A session as it is stored. */
#include "gateway/net/egress/policy.h"
#include "gateway/session/internal.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

static void add_own_times(const gw_session *self, json_t *record)
{
    json_object_set_new(record, "own_idle_timeout", json_boolean(self->own_times.idle_timeout));
    json_object_set_new(record, "own_ttl", json_boolean(self->own_times.ttl));
}

static json_t *make_record(const gw_session *self)
{
    const gw_session_facts *facts = &self->facts;
    const gw_body *body = &self->body;
    json_t *record = gw_must(
        json_pack("{si ss ss so sO sO ss ss? sI sI sI sf}", "format", GW_RECORD_FORMAT, "tenant",
                  facts->tenant, "template", facts->template_name, "limits",
                  sb_limits_to_json(&facts->limits), "env", facts->env, "allow", facts->allow,
                  "metadata", facts->metadata, "exit_reason", facts->exit_reason, "created_unix_us",
                  (json_int_t)facts->created_unix_us, "last_activity_unix_us",
                  (json_int_t)facts->last_activity_unix_us, "expires_unix_us",
                  (json_int_t)facts->expires_unix_us, "idle_timeout_s", facts->idle_timeout_s));
    json_auto_t *rest = gw_must(
        json_pack("{ss ss ss sI sb sO? sb sb sb sI sI sO}", "volume", body->volume, "sandbox",
                  body->sandbox, "hibernation", body->hibernation, "hibernation_bytes",
                  (json_int_t)body->hibernation_bytes, "saved_busy", body->saved_busy, "imprint",
                  body->imprint, "paused", self->paused, "state_lost", self->state_lost,
                  "frontend_work", self->frontend_work, "cpu_us", (json_int_t)self->past_cpu_us,
                  "disk_bytes", (json_int_t)self->disk_bytes, "notes", self->notes));
    json_object_update(record, rest);
    add_own_times(self, record);
    return record;
}

bool gw_session_store(gw_session *session, gw_error *error)
{
    if (session->transient || session->facts.deleted || !*session->body.volume)
        return true;
    json_auto_t *record = make_record(session);
    session->core->unsynced = true;
    return gw_records_put(session->core->gateway->records, "session", session->facts.id, record,
                          error);
}

void gw_session_store_anyway(gw_session *session)
{
    gw_error error;
    if (!gw_session_store(session, &error))
        gw_log(GW_LOG_ERROR, "session.unstored", "session", session->facts.id, "cause",
               error.message);
}

json_t *gw_policy_within(gw_core *core, const char *template_name, const json_t *allow)
{
    gw_error ignored;
    const gw_template *template = gw_template_find(core, template_name, &ignored);
    json_t *kept = json_array();
    for (size_t i = 0; template && i < json_array_size(allow); i++) {
        json_auto_t *rule = json_pack("[O]", json_array_get(allow, i));
        if (gw_policy_narrows(template->config->allow, rule, &ignored))
            json_array_extend(kept, rule);
    }
    return kept;
}

static int64_t number(const json_t *record, const char *name)
{
    return json_integer_value(json_object_get(record, name));
}

static bool flag(const json_t *record, const char *name)
{
    return json_is_true(json_object_get(record, name));
}

bool gw_record_is_readable(const json_t *record, const char *kind, const char *id, gw_error *error)
{
    sb_limits limits;
    if (number(record, "format") > GW_RECORD_FORMAT)
        return gw_fail(error, 500, "storage_failed",
                       "The %s %s was stored by a newer cellgate. Upgrade this one.", kind, id);
    return (sb_id_is_valid(id) && sb_limits_from_json(json_object_get(record, "limits"), &limits) &&
            json_is_object(json_object_get(record, "env"))) ||
           gw_fail(error, 500, "storage_failed", "The record of the %s %s is damaged.", kind, id);
}

static void load_facts(gw_session *self, const json_t *record)
{
    gw_session_facts *facts = &self->facts;
    snprintf(facts->tenant, GW_NAME_SIZE, "%s", sb_json_text(record, "tenant"));
    snprintf(facts->template_name, GW_NAME_SIZE, "%s", sb_json_text(record, "template"));
    (void)sb_limits_from_json(json_object_get(record, "limits"), &facts->limits); /* Checked. */
    facts->env = json_incref(json_object_get(record, "env"));
    /* The operator may have taken rules away since. */
    facts->allow =
        gw_policy_within(self->core, facts->template_name, json_object_get(record, "allow"));
    facts->metadata = gw_copy_text(sb_json_text(record, "metadata"));
    facts->exit_reason = gw_copy_text(json_string_value(json_object_get(record, "exit_reason")));
    facts->created_unix_us = number(record, "created_unix_us");
    facts->last_activity_unix_us = number(record, "last_activity_unix_us");
}

/* A record that does not tell whose its times are keeps them, unless they are today's settings. */
static void load_times(gw_session *self, const json_t *record)
{
    const gw_config *config = self->core->gateway->config;
    gw_session_facts *facts = &self->facts;
    double idle_s = json_number_value(json_object_get(record, "idle_timeout_s"));
    const json_t *own_idle = json_object_get(record, "own_idle_timeout");
    self->own_times.idle_timeout =
        own_idle ? json_is_true(own_idle) : idle_s != config->idle_timeout_s;
    self->own_times.ttl = !json_is_false(json_object_get(record, "own_ttl"));
    facts->idle_timeout_s = self->own_times.idle_timeout ? idle_s : config->idle_timeout_s;
    if (self->own_times.ttl)
        facts->expires_unix_us = number(record, "expires_unix_us");
    else if (config->ttl_s > 0)
        facts->expires_unix_us = facts->created_unix_us + (int64_t)(config->ttl_s * GW_SECOND_US);
}

static void load(gw_session *self, const json_t *record)
{
    load_facts(self, record);
    load_times(self, record);
    gw_body *body = &self->body;
    gw_id_copy(body->volume, sb_json_text(record, "volume"));
    gw_id_copy(body->sandbox, sb_json_text(record, "sandbox"));
    gw_id_copy(body->hibernation, sb_json_text(record, "hibernation"));
    body->hibernation_bytes = number(record, "hibernation_bytes");
    body->saved_busy = flag(record, "saved_busy");
    body->imprint = json_incref(json_object_get(record, "imprint"));
    self->paused = flag(record, "paused");
    self->state_lost = flag(record, "state_lost");
    self->frontend_work = flag(record, "frontend_work");
    self->past_cpu_us = number(record, "cpu_us");
    self->disk_bytes = number(record, "disk_bytes");
    json_object_update(self->notes, json_object_get(record, "notes"));
    /* Activity is not stored as it happens, so a gateway that was killed knows no better. */
    if (*body->sandbox && self->facts.idle_timeout_s > 0)
        gw_session_touch(self);
}

bool gw_sessions_load(gw_core *core, gw_error *error)
{
    json_auto_t *records = gw_records_load(core->gateway->records, "session", error);
    const char *id;
    json_t *record;
    json_object_foreach (records, id, record) {
        if (!gw_record_is_readable(record, "session", id, error))
            return false;
        gw_session *session = gw_session_new(core, id);
        load(session, record);
        if (json_object_get(record, "own_ttl"))
            continue;
        /* Whose its times are can be told only until the settings change. */
        add_own_times(session, record);
        gw_error ignored; /* The next start tries again. */
        (void)gw_records_put(core->gateway->records, "session", id, record, &ignored);
    }
    return records;
}
