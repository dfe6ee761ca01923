#include "gateway/doors/e2b/audience.h"

#include "gateway/doors/e2b/connect.h"
#include "gateway/doors/e2b/envelope.h"
#include "gateway/net/http/stream.h"

#define KEEPALIVE_MS 15000
/* With this much unsent, the program waits. It is far enough below GW_STREAM_QUEUE_BYTES for what
 * is still under way. */
#define HOLD_BYTES ((size_t)2 << 20)

static void pace(void *context)
{
    gw_audience *audience = context;
    bool lagging = false;
    for (size_t i = 0; i < GW_MAX_AUDIENCE; i++) {
        const gw_request *request = audience->listeners[i].request;
        lagging |= request && gw_stream_queued(request) > HOLD_BYTES;
    }
    gw_command_hold(audience->command, lagging);
}

/* The command goes on without it. */
static void leave(void *context)
{
    struct gw_listener *listener = context;
    gw_stream_abort(listener->request);
    listener->request = NULL;
    pace(listener->audience);
}

static void wrap(kp_span event, kp_buffer *out)
{
    kp_buffer_auto message = {0};
    kp_buffer_add_text(&message, "{\"event\":");
    kp_buffer_add(&message, event);
    kp_buffer_add_text(&message, "}");
    kp_buffer_fail(out, message.status);
    gw_envelope_write(out, kp_buffer_span(&message), false);
}

/* A stream with a gap must not look whole. */
static void deliver(struct gw_listener *listener, const kp_buffer *envelope)
{
    if (envelope->status != KP_OK || !gw_stream_write(listener->request, kp_buffer_span(envelope)))
        leave(listener);
}

void gw_audience_send(gw_audience *audience, kp_span event)
{
    kp_buffer_auto envelope = {0};
    wrap(event, &envelope);
    for (size_t i = 0; i < GW_MAX_AUDIENCE; i++) {
        if (audience->listeners[i].request) {
            deliver(&audience->listeners[i], &envelope);
            gw_timer_start(&audience->keepalive, KEEPALIVE_MS);
        }
    }
    pace(audience);
}

static void keep_alive(void *context)
{
    gw_audience_send(context, KP_SPAN("{\"keepalive\":{}}"));
}

bool gw_audience_join(gw_audience *audience, gw_request *request, kp_span event)
{
    struct gw_listener *listener = audience->listeners;
    while (listener->request)
        if (++listener == audience->listeners + GW_MAX_AUDIENCE)
            return false;
    *listener = (struct gw_listener){audience, request};
    gw_stream_start(request, 200, GW_CONNECT_STREAM_TYPE);
    gw_stream_on_drained(request, pace, audience);
    gw_request_on_gone(request, leave, listener);
    if (!audience->keepalive.loop)
        gw_timer_init(&audience->keepalive, gw_request_gateway(request)->loop, keep_alive,
                      audience);
    if (event.size) {
        kp_buffer_auto envelope = {0};
        wrap(event, &envelope);
        deliver(listener, &envelope);
        gw_timer_start(&audience->keepalive, KEEPALIVE_MS);
    }
    return true;
}

void gw_audience_dismiss(gw_audience *audience, const gw_error *error)
{
    kp_buffer_auto end = {0};
    gw_connect_write_end(error, &end);
    for (size_t i = 0; i < GW_MAX_AUDIENCE; i++)
        if (audience->listeners[i].request)
            gw_stream_end(audience->listeners[i].request, kp_buffer_span(&end));
    gw_timer_stop(&audience->keepalive);
}
