/* The door itself: its errors, and what it refuses. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/connect.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/doors/e2b/process.h"

#define MAX_QUOTED_PATH 200

static void refuse_call(gw_request *request)
{
    static const struct {
        const char *mark, *feature;
    } features[] = {
        {"Watch", "watching directories"},
        {"/Update", "PTYs"},
        {"/network", "updating the network"},
        {"/logs", "sandbox logs"},
        {"-retention", "paused retention"},
        {"templates", "building and managing templates"},
        {"/volumes", "volumes"},
        {"/secrets", "secrets"},
        {"/StreamInput", "stream_input; use send_stdin"},
        {"", "this call"},
    };
    const char *path = gw_request_path(request);
    size_t i = 0;
    while (!strstr(path, features[i].mark))
        i++;
    kp_buffer_auto feature = {0};
    kp_buffer_format(&feature, "%s (%.16s %.*s)", features[i].feature, gw_request_method(request),
                     MAX_QUOTED_PATH, path);
    gw_error error;
    gw_e2b_refuse(&error, kp_buffer_span(&feature).data);
    gw_connect_fail(request, &error);
}

static void get_health(gw_request *request)
{
    gw_error error;
    gw_answer_done(request, gw_e2b_sandbox(request, &error) ? NULL : &error);
}

static const gw_route other_routes[] = {
    {"GET", "/health", get_health, 0, gw_e2b_names_sandbox},
    {"*", "/filesystem.Filesystem/{method}", refuse_call, 0, NULL},
    {"*", "/process.Process/{method}", refuse_call, 0, NULL},
    {"*", "/sandboxes/{rest...}", refuse_call, 0, NULL},
    {"*", "/templates/{rest...}", refuse_call, 0, NULL},
    {"*", "/default-templates", refuse_call, 0, NULL},
    {"*", "/volumes/{rest...}", refuse_call, 0, NULL},
    {"*", "/secrets/{rest...}", refuse_call, 0, NULL},
    {"*", "/v2/sandboxes/{rest...}", refuse_call, 0, NULL},
    {"*", "/v2/templates/{rest...}", refuse_call, 0, NULL},
    {"*", "/v3/templates/{rest...}", refuse_call, 0, NULL},
    {0},
};

static unsigned write_error(const gw_request *request, const gw_error *error, kp_buffer *out)
{
    unsigned status = error->status;
    if (gw_e2b_is_sandbox_call(request)) /* These statuses mean other things to the SDKs. */
        status = strcmp(error->code, "session_not_found") == 0   ? 502
                 : status == 409 && !gw_connect_is_call(request) ? 400
                                                                 : status;
    if (gw_connect_is_call(request)) {
        gw_connect_write_error(error, out);
    } else {
        kp_buffer_format(out, "{\"code\":%u,\"message\":", status);
        kp_json_write_string(out, kp_span_of(error->message));
        kp_buffer_add_text(out, "}");
    }
    return status;
}

static void *start(gw_gateway *gateway, gw_error *error)
{
    (void)gateway, (void)error;
    gw_e2b_state *state = gw_alloc(sizeof *state);
    state->processes = gw_e2b_processes_new();
    return state;
}

static void stop(void *context)
{
    gw_e2b_state *state = context;
    gw_e2b_processes_destroy(state->processes);
    gw_e2b_creations_forget(state);
    free(state);
}

static const gw_route *const tables[] = {
    gw_e2b_lifecycle_routes, gw_e2b_listing_routes, gw_e2b_snapshot_routes,
    gw_e2b_execute_routes,   gw_e2b_context_routes, gw_e2b_file_routes,
    gw_e2b_process_routes,   other_routes,          NULL,
};

const gw_door gw_e2b_door = {
    .name = "e2b",
    .tables = tables,
    .start = start,
    .stop = stop,
    .write_error = write_error,
    .authenticate = gw_e2b_authenticate,
};
