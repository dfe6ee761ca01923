#include "gateway/doors/jupyter/door.h"

#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/channels.h"
#include "gateway/doors/jupyter/linger.h"

bool gw_jupyter_read_body(gw_request *request, kp_span *out)
{
    gw_error error;
    if (!gw_request_json(request, out, &error)) {
        gw_answer_error(request, &error);
        return false;
    }
    if (out->size && kp_json_type_of(*out) != KP_JSON_OBJECT) {
        gw_answer_fail(request, 400, "invalid_request", "Send the request as a JSON object.");
        return false;
    }
    return true;
}

/* Jupyter Server, as a client of a gateway, shows `reason` and `message`. For a missing kernelspec
 * it adds `short_message` itself, and frontends look for that. */
static unsigned write_error(const gw_request *request, const gw_error *error, kp_buffer *out)
{
    (void)request;
    json_auto_t *body = json_pack("{s:o, s:s}", "message", gw_json_text(kp_span_of(error->message)),
                                  "reason", error->code);
    if (error->status == 501)
        json_object_set_new(body, "short_message", json_string("kernel not found"));
    gw_json_write(out, body);
    return error->status;
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    (void)error;
    gw_jupyter *door = gw_alloc(sizeof *door);
    door->gateway = gateway;
    TAILQ_INIT(&door->channels);
    LIST_INIT(&door->countdowns);
    gw_channels_start(door);
    for (gw_session *each = NULL; (each = gw_session_next(gateway, GW_SELF, each));)
        gw_linger_await_client(door, each);
    return door;
}

static void stop(void *state)
{
    gw_channels_stop(state);
    gw_linger_stop(state);
    free(state);
}

static const gw_route *const tables[] = {gw_jupyter_kernelspec_routes, gw_jupyter_kernel_routes,
                                         gw_jupyter_session_routes, gw_jupyter_channel_routes,
                                         NULL};

const gw_door gw_jupyter_door = {.name = "jupyter",
                                 .tables = tables,
                                 .prefix = "/api",
                                 .start = start,
                                 .stop = stop,
                                 .write_error = write_error,
                                 .token_in_query = true};
