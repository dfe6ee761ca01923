#include <sodium.h>

#include "gateway/access/templates.h"
#include "gateway/session/internal.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

void gw_template_init(gw_template *template, gw_core *core, const gw_template_config *config)
{
    *template = (gw_template){.core = core, .config = config, .root = -1};
    gw_pool_init(template);
}

void gw_template_release(gw_template *template)
{
    json_decref(template->kernelspec);
    json_decref(template->argv);
    json_decref(template->imprint);
    json_decref(template->cold_imprint);
    json_decref(template->inputs);
    if (template->root >= 0)
        close(template->root);
}

gw_template *gw_template_find(gw_core *core, const char *name, gw_error *error)
{
    for (size_t i = 0; i < core->gateway->config->template_count; i++)
        if (!strcmp(core->templates[i].config->name, name))
            return &core->templates[i];
    gw_fail_no_template(error, name);
    return NULL;
}

static void conclude(gw_template *self, const gw_error *error)
{
    gw_timer_stop(&self->inputs_deadline);
    gw_kernel_destroy(&self->booting, NULL, NULL);
    self->preparing = false;
    self->ready = !error;
    self->error = (gw_error){0};
    if (error)
        gw_fail(&self->error, error->status < 500 ? 503 : error->status,
                error->status < 500 ? "start_failed" : error->code,
                "The template %s cannot start: %s", self->config->name, error->message);
    if (!self->core->stopping)
        gw_log(error ? GW_LOG_ERROR : GW_LOG_INFO, error ? "template.failed" : "template.ready",
               "template", self->config->name, "cause", error ? error->message : NULL);
    gw_error outcome = self->error;
    gw_template_wait *waiting = self->waiting;
    self->waiting = NULL;
    for (gw_template_wait *wait; (wait = waiting);) {
        waiting = wait->next;
        wait->done(wait->context, error ? &outcome : NULL);
    }
    if (!error)
        gw_pool_fill(self);
}

static void remove_snapshot(gw_template *self)
{
    gw_error ignored; /* A record that stays names a missing snapshot, and is then replaced. */
    (void)gw_records_delete(self->core->gateway->records, "template", self->config->name, &ignored);
    if (*self->snapshot)
        gw_launcher_remove(self->core->kernels.launcher, NULL, NULL, self->snapshot, NULL, NULL);
    *self->snapshot = 0;
    self->proven = false;
}

static void saved(void *context, const json_t *manifest, const gw_error *error)
{
    gw_template *self = context;
    if (!self->booting) /* The gateway stops, and its next start removes the snapshot. */
        return;
    if (error) {
        /* Every session then boots for itself, which is slower but as safe. */
        gw_log(GW_LOG_WARNING, "template.unsaved", "template", self->config->name, "cause",
               error->message);
        conclude(self, strcmp(error->code, "cannot_snapshot") ? error : NULL);
        return;
    }
    gw_id_copy(self->snapshot, self->draft);
    self->has_files = json_integer_value(json_object_get(manifest, "workspace_bytes")) > 0;
    json_t *key = json_object_get(gw_kernel_imprint(self->booting), "key");
    json_object_set(self->imprint, "key", key);
    json_auto_t *record =
        json_pack("{si ss ss sO sb sO}", "format", GW_RECORD_FORMAT, "fingerprint",
                  self->fingerprint, "snapshot", self->snapshot, "key", key, "has_files",
                  self->has_files, "inputs", self->inputs);
    gw_error ignored; /* Without the record, the next start boots again. */
    (void)gw_records_put(self->core->gateway->records, "template", self->config->name, record,
                         &ignored);
    conclude(self, NULL);
}

static void booted(void *context)
{
    gw_template *self = context;
    gw_boot_inputs_ask(self->booting, self->core->gateway->loop, &self->inputs_deadline);
}

static void take_inputs(void *context, kp_message *message)
{
    gw_template *self = context;
    if (!gw_timer_is_running(&self->inputs_deadline) ||
        !(self->inputs = gw_boot_inputs_read(message)))
        return;
    gw_timer_stop(&self->inputs_deadline);
    kp_uuid_make(self->draft);
    gw_kernel_save(self->booting, self->draft, SB_WITH_WORKSPACE | SB_DURABLE | SB_DISPOSABLE,
                   saved, self);
}

static void boot_failed(void *context, const gw_error *why)
{
    conclude(context, why);
}

static void take_fingerprint(gw_template *self, json_t *origin)
{
    json_auto_t *all = json_pack("[OOOO?O?]", origin, self->argv, self->imprint, self->config->seed,
                                 self->config->mounts);
    gw_text_auto *text = gw_must(json_dumps(all, JSON_SORT_KEYS));
    unsigned char digest[crypto_generichash_BYTES];
    crypto_generichash(digest, sizeof digest, (unsigned char *)text, strlen(text), NULL, 0);
    sodium_bin2hex(self->fingerprint, sizeof self->fingerprint, digest, sizeof digest);
}

static bool take_up_stored(gw_template *self)
{
    gw_error ignored; /* Then it boots. */
    json_auto_t *records = gw_records_load(self->core->gateway->records, "template", &ignored);
    json_t *record = json_object_get(records, self->config->name);
    gw_id_copy(self->snapshot, sb_json_text(record, "snapshot"));
    /* Seed code may have read mounted data, which may have changed. */
    if (strcmp(sb_json_text(record, "fingerprint"), self->fingerprint) != 0 ||
        (json_array_size(self->config->seed) && json_object_size(self->config->mounts)))
        return false;
    self->has_files = json_is_true(json_object_get(record, "has_files"));
    self->inputs = json_incref(json_object_get(record, "inputs"));
    return json_object_set(self->imprint, "key", json_object_get(record, "key")) == 0;
}

static void described(void *context, sb_answer *answer, const gw_error *error)
{
    static const gw_kernel_handlers handlers = {
        .ready = booted, .ended = boot_failed, .message = take_inputs};
    gw_template *self = context;
    gw_core *core = self->core;
    gw_error failure = {0};
    if (core->stopping)
        return;
    if (!error) {
        gw_work_close(core->gateway->loop, self->root);
        self->root = answer->fds[SB_FD_ROOT];
        answer->fds[SB_FD_ROOT] = -1;
    }
    if (error ||
        !gw_template_read_image(self, json_object_get(answer->body, "manifest"), &failure)) {
        conclude(self, error ? error : &failure);
        return;
    }
    json_decref(self->inputs);
    self->inputs = NULL;
    take_fingerprint(self, json_object_get(answer->body, "origin"));
    if (take_up_stored(self)) {
        conclude(self, NULL);
        return;
    }
    remove_snapshot(self);
    self->has_files = json_array_size(self->config->seed) > 0;
    /* Only our launcher can give a restored kernel its own key and variables. */
    if (!core->host->checkpoints || core->gateway->config->ephemeral ||
        !json_is_true(json_object_get(self->imprint, "agent"))) {
        conclude(self, NULL);
        return;
    }
    gw_kernel_plan plan = gw_template_plan(self, false);
    json_auto_t *argv = gw_boot_inputs_argv(self->argv);
    plan.argv = argv;
    plan.rehearse = true;
    self->booting = gw_kernel_launch(&core->kernels, &plan, &handlers, self);
}

void gw_template_prepare(gw_template *template)
{
    if (template->preparing || template->ready || template->core->stopping)
        return;
    template->preparing = true;
    sb_request request = {.operation = SB_DESCRIBE};
    snprintf(request.template_name, sizeof request.template_name, "%s", template->config->name);
    gw_launcher_call(template->core->kernels.launcher, &request, described, template);
}

void gw_template_await(gw_template *template, gw_template_wait *wait)
{
    if (template->ready || template->core->stopping) {
        wait->done(wait->context, template->ready ? NULL : &template->error);
        return;
    }
    gw_template_wait **end = &template->waiting;
    while (*end)
        end = &(*end)->next;
    *end = wait;
    wait->next = NULL;
    gw_template_prepare(template);
}

void gw_template_forget(gw_template *template, gw_template_wait *wait)
{
    for (gw_template_wait **link = &template->waiting; *link; link = &(*link)->next) {
        if (*link == wait) {
            *link = wait->next;
            return;
        }
    }
}

gw_kernel_plan gw_template_plan(const gw_template *template, bool cold)
{
    bool restored = *template->snapshot && !cold;
    return (gw_kernel_plan){.template_name = template->config->name,
                            .limits = template->config->limits,
                            .snapshot = restored ? template->snapshot : NULL,
                            .imprint = cold ? template->cold_imprint : template->imprint,
                            .argv = template->argv,
                            .seed = template->config->seed,
                            .copy = restored,
                            .fresh = restored};
}

json_t *gw_template_restart_inputs(const gw_template *template)
{
    /* A boot runs the seed again, which would write its files over the user's. */
    return template->has_files ? NULL : template->inputs;
}

bool gw_template_needs_boot(const gw_template *template, const json_t *env, bool has_volume)
{
    return gw_boot_inputs_match_env(has_volume ? gw_template_restart_inputs(template)
                                               : template->inputs,
                                    json_object_get(template->imprint, "env"), env);
}

bool gw_template_doubt(gw_template *template, const char *snapshot, const gw_error *error)
{
    if (!*snapshot || template->core->stopping)
        return false;
    if (strcmp(snapshot, template->snapshot) != 0)
        return true;
    /* One that was never restored here may come from another kind of processor. */
    bool unfit = !strcmp(error->code, "sandbox_failed") || !strcmp(error->code, "start_failed");
    if (strcmp(error->code, "snapshot_damaged") != 0 && (template->proven || !unfit))
        return false;
    remove_snapshot(template);
    template->ready = false;
    return true;
}

void gw_template_stop(gw_template *template)
{
    gw_error why = {0};
    gw_fail(&why, 503, "stopping", "the gateway is stopping");
    conclude(template, &why);
    gw_pool_drain(template);
}
