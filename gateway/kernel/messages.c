/* Messages to and from the kernel, and the gateway's own requests. */
#include <stdio.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/config/config.h"
#include "gateway/kernel/parts.h"

/* In the header of our own requests. No frontend sees their replies or statuses. */
#define OWN_SESSION "cellgate-gateway"
#define REPLAY_WINDOW 4096
#define FIRST_PROBE_DELAY_MS 10
#define LAST_PROBE_DELAY_MS 1000

void gw_kernel_use_key(gw_kernel *kernel, const char *key)
{
    kp_signer_destroy(&kernel->old_signer);
    kernel->old_signer = kernel->signer;
    kernel->signer = NULL;
    (void)kp_signer_new("hmac-sha256", kp_span_of(key), REPLAY_WINDOW, &kernel->signer);
    gw_must(kernel->signer);
}

bool gw_kernel_send(gw_kernel *kernel, const kp_message *message)
{
    kp_wire wire;
    kp_wire_encode(kernel->signer, message, &wire);
    kp_buffer_auto bytes = {.limit = SB_LINK_MAX_QUEUED};
    kp_buffer_reserve(&bytes, message->size + 256);
    kp_zmtp_write_message(&bytes, wire.frames, wire.count);
    return gw_kernel_transmit(kernel, message->channel, &bytes);
}

/* `id` gets the request's. A busy kernel may have too much waiting for it to take one more. */
static bool send_own(gw_kernel *self, kp_channel channel, const char *type, const json_t *content,
                     char id[KP_UUID_SIZE])
{
    kp_buffer_auto text = {0};
    if (content)
        gw_json_write(&text, content);
    kp_message_auto *message = NULL;
    kp_draft draft = {channel, type, OWN_SESSION, gw_unix_us(), .content = kp_buffer_span(&text)};
    if (kp_message_compose(&draft, &message) != KP_OK || !gw_kernel_send(self, message))
        return false;
    snprintf(id, KP_UUID_SIZE, "%s", message->self.id);
    return true;
}

void gw_kernel_ask(gw_kernel *kernel, kp_channel channel, const char *type, const json_t *content,
                   gw_kernel_answered *answered)
{
    char unheard[KP_UUID_SIZE];
    if (answered)
        kernel->answered = answered;
    /* Whoever asks has a deadline for the answer, or asks again. */
    (void)send_own(kernel, channel, type, content, answered ? kernel->asked_id : unheard);
}

static void send_probe(void *context)
{
    gw_kernel *self = context;
    self->probe.replied = self->probe.idle = false;
    if (!send_own(self, KP_SHELL, "kernel_info_request", NULL, self->probe.id))
        gw_timer_start(&self->probe.again, LAST_PROBE_DELAY_MS);
}

/* Each socket keeps its order, so what came before a probe on either is in by its end. */
void gw_kernel_probe(gw_kernel *kernel, gw_kernel_step *then)
{
    gw_timer_stop(&kernel->probe.again);
    gw_timer_init(&kernel->probe.again, kernel->kernels->gateway->loop, send_probe, kernel);
    kernel->probe.then = then;
    kernel->probe.delay_ms = FIRST_PROBE_DELAY_MS;
    send_probe(kernel);
}

static void follow_probe(gw_kernel *self, const kp_message *message)
{
    self->probe.replied |= message->channel == KP_SHELL;
    self->probe.idle |= kp_message_is_status(message, "idle");
    if (self->probe.replied && self->probe.idle) {
        gw_kernel_step *then = self->probe.then;
        self->probe.then = NULL;
        gw_timer_stop(&self->probe.again);
        then(self);
    } else if (message->channel == KP_SHELL || kp_message_is_status(message, "idle")) {
        /* The other half is late, or the status went out before our subscription came in, or an
         * interrupt took the reply. */
        gw_timer_start(&self->probe.again, self->probe.delay_ms);
        if (self->probe.delay_ms < LAST_PROBE_DELAY_MS)
            self->probe.delay_ms *= 2;
    } else if (self->probe.idle) {
        /* The reply is late, or an interrupt landed in the probe's handler and there is none. */
        gw_timer_start(&self->probe.again, LAST_PROBE_DELAY_MS / 2);
    }
}

static void report_settled(gw_kernel *self)
{
    if (self->handlers->settled)
        self->handlers->settled(self->context);
}

void gw_kernel_settle(gw_kernel *kernel)
{
    gw_kernel_probe(kernel, report_settled);
}

bool gw_kernel_is_settling(const gw_kernel *kernel)
{
    return kernel->probe.then || !gw_kernel_is_connected(kernel);
}

static void deliver(gw_kernel *self, kp_message *message)
{
    bool published = message->channel == KP_IOPUB;
    bool own = !strcmp(message->parent.session, OWN_SESSION) &&
               (!published || kp_message_is(message, "status"));
    if (!own) {
        if (self->handlers->message && !(published && kp_message_is(message, "iopub_welcome")))
            self->handlers->message(self->context, message);
    } else if (self->probe.then && !strcmp(message->parent.id, self->probe.id)) {
        follow_probe(self, message);
    } else if (self->answered && !published && !strcmp(message->parent.id, self->asked_id)) {
        gw_kernel_answered *answered = self->answered;
        self->answered = NULL;
        answered(self, message);
    }
}

/* Its signature cannot be checked, so all that is taken from it is whom to tell. */
static void report_oversize(gw_kernel *self, const kp_zmtp_message *cut)
{
    enum { PARENT_AFTER_DELIMITER = 3 };
    size_t at = 0;
    while (at < cut->count && !kp_span_is(cut->frames[at], "<IDS|MSG>"))
        at++;
    at += PARENT_AFTER_DELIMITER;
    kp_buffer_auto content = {0};
    kp_buffer_format(&content,
                     "{\"name\":\"stderr\",\"text\":\"[cellgate dropped a message of %zu bytes: "
                     "max_message_mb is %lld]\\n\"}",
                     cut->oversize, (long long)self->kernels->gateway->config->max_message_mb);
    kp_draft draft = {KP_IOPUB,
                      "stream",
                      OWN_SESSION,
                      gw_unix_us(),
                      .parent = at < cut->count ? cut->frames[at] : (kp_span){0},
                      .content = kp_buffer_span(&content)};
    kp_message_auto *note = NULL;
    if (self->handlers->lost && kp_message_compose(&draft, &note) == KP_OK)
        self->handlers->lost(self->context, note);
}

void gw_kernel_take(gw_kernel *kernel, kp_channel channel, const kp_zmtp_message *in)
{
    kp_message_auto *message = NULL;
    kp_status status = KP_TOO_LARGE;
    if (in->oversize)
        report_oversize(kernel, in);
    else
        status = kp_wire_decode(kernel->signer, channel, in->frames, in->count, NULL, &message);
    if (status == KP_BAD_SIGNATURE && kernel->old_signer)
        status = kp_wire_decode(kernel->old_signer, channel, in->frames, in->count, NULL, &message);
    if (status == KP_OK)
        deliver(kernel, message);
    else
        gw_metrics_count(kernel->kernels->gateway->metrics, GW_COUNT_DROPPED_MESSAGES,
                         in->oversize ? "kernel_too_large" : "kernel_malformed");
}
