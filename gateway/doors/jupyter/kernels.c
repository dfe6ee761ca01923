/* /api, /api/status and /api/kernels. */
#include "gateway/doors/jupyter/kernels.h"

#include <stdlib.h>
#include <strings.h>

#include "gateway/access/templates.h"
#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/channels.h"
#include "gateway/doors/jupyter/linger.h"
#include "sandbox/smallfile.h"

/* Clients judge what a server can do by this. It is the Jupyter Server whose API is served. */
#define JUPYTER_SERVER_VERSION "2.21.0"

static json_t *date_of(int64_t unix_us)
{
    char date[KP_DATE_SIZE];
    kp_date_format(unix_us, date);
    return json_string(date);
}

json_t *gw_kernel_describe(const gw_session *session)
{
    const gw_session_facts *facts = gw_session_facts_of(session);
    /* Frontends refuse a state that Jupyter lacks, and their next message wakes the session. */
    gw_state state = gw_session_state(session);
    if (state == GW_PAUSED || state == GW_HIBERNATED)
        state = GW_IDLE;
    return gw_must(json_pack("{s:s, s:s, s:o, s:s, s:i}", "id", facts->id, "name",
                             facts->template_name, "last_activity",
                             date_of(facts->last_activity_unix_us), "execution_state",
                             gw_state_name(state), "connections", (int)facts->connections));
}

void gw_answer_model_created(gw_request *request, const char *collection, json_t *model)
{
    kp_buffer_auto location = {0};
    kp_buffer_format(&location, "%s%s/%s", gw_request_base_path(request), collection,
                     sb_json_text(model, "id"));
    gw_request_add_header(request, "Location", kp_buffer_span(&location).data);
    gw_answer_value(request, 201, model);
}

typedef struct {
    gw_request *request;
    gw_kernel_started *started;
    int64_t linger_s; /* Negative for none. */
} start;

static void on_created(void *context, gw_session *session, const gw_error *error)
{
    start self = *(start *)context;
    free(context);
    if (error) {
        self.started(self.request, NULL, error);
        return;
    }
    gw_error failure;
    bool kept = gw_request_is_gone(self.request)
                    ? gw_fail(&failure, 503, "client_gone", "The client has gone.")
                    : self.linger_s < 0 || gw_linger_set(gw_request_state(self.request), session,
                                                         self.linger_s, &failure);
    if (!kept)
        gw_session_delete(session, gw_request_caller(self.request), NULL, NULL);
    self.started(self.request, kept ? session : NULL, kept ? NULL : &failure);
}

/* Jupyter's kernel names ignore case. */
static const char *find_template(const gw_request *request, const char *name, gw_error *error)
{
    const gw_config *config = gw_request_gateway(request)->config;
    if (!*name)
        return GW_DEFAULT_TEMPLATE;
    kp_buffer_auto known = {0};
    for (size_t i = 0; i < config->template_count; i++) {
        if (!gw_template_is_open_to(&config->templates[i], gw_request_caller(request)))
            continue;
        if (!strcasecmp(name, config->templates[i].name))
            return config->templates[i].name;
        kp_buffer_format(&known, "%s%s", known.size ? ", " : "", config->templates[i].name);
    }
    gw_fail(error, 404, GW_NO_SUCH_KERNELSPEC, "No such kernel named %s. This gateway has %s.",
            name, kp_buffer_span(&known).data);
    return NULL;
}

static bool write_creation(const gw_request *request, kp_span kernel, kp_buffer *out,
                           gw_error *error)
{
    char name[KP_MAX_NAME_BYTES + 1] = "";
    kp_span given = kp_json_get(kernel, "name"), env = kp_json_get(kernel, "env");
    if (kp_json_type_of(given) != KP_JSON_NULL &&
        !gw_field_text(given, "name", name, sizeof name, error))
        return false;
    const char *template_name = find_template(request, name, error);
    if (!template_name)
        return false;
    kp_buffer_format(out, "{\"template\":\"%s\",\"env\":", template_name);
    kp_buffer_add(out, env.size ? env : KP_SPAN("null"));
    kp_buffer_add_text(out, "}");
    return !out->status || gw_fail(error, 413, "too_large", "\"env\" is too large.");
}

void gw_kernel_start(gw_request *request, kp_span kernel, gw_kernel_started *started)
{
    gw_gateway *gateway = gw_request_gateway(request);
    gw_error error;
    int64_t linger_s = -1;
    kp_buffer_auto creation = {.limit = 2 * GW_MAX_ENV_BYTES};
    if (!write_creation(request, kernel, &creation, &error) ||
        !gw_field_integer(kp_json_get(kernel, "linger"), "linger", 0, GW_MAX_LINGER_S, &linger_s,
                          &error)) {
        started(request, NULL, &error);
        return;
    }
    start *self = gw_alloc(sizeof *self);
    *self = (start){request, started, linger_s};
    gw_session_create(gateway, gw_request_caller(request), kp_buffer_span(&creation), false,
                      on_created, self);
}

static void get_version(gw_request *request)
{
    gw_answer_value(request, 200, json_pack("{s:s}", "version", JUPYTER_SERVER_VERSION));
}

static void get_status(gw_request *request)
{
    gw_gateway *gateway = gw_request_gateway(request);
    int64_t active_unix_us = gateway->started_unix_us;
    json_int_t kernels = 0, connections = 0;
    for (gw_session *each = NULL;
         (each = gw_session_next(gateway, gw_request_caller(request), each));) {
        const gw_session_facts *facts = gw_session_facts_of(each);
        kernels++;
        connections += facts->connections;
        if (facts->last_activity_unix_us > active_unix_us)
            active_unix_us = facts->last_activity_unix_us;
    }
    gw_answer_value(request, 200,
                    json_pack("{s:o, s:o, s:I, s:I}", "started", date_of(gateway->started_unix_us),
                              "last_activity", date_of(active_unix_us), "kernels", kernels,
                              "connections", connections));
}

static void list_kernels(gw_request *request)
{
    json_t *models = gw_must(json_array());
    for (gw_session *each = NULL;
         (each = gw_session_next(gw_request_gateway(request), gw_request_caller(request), each));)
        json_array_append_new(models, gw_kernel_describe(each));
    gw_answer_value(request, 200, models);
}

static void on_started(gw_request *request, gw_session *session, const gw_error *error)
{
    if (error)
        gw_answer_error(request, error);
    else
        gw_answer_model_created(request, "/api/kernels", gw_kernel_describe(session));
}

static void start_kernel(gw_request *request)
{
    kp_span body;
    if (gw_jupyter_read_body(request, &body))
        gw_kernel_start(request, body, on_started);
}

static void get_kernel(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        gw_answer_value(request, 200, gw_kernel_describe(session));
}

static void delete_kernel(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        gw_session_delete(session, gw_request_caller(request), gw_answer_done, request);
}

static void interrupt_kernel(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        gw_session_interrupt(session, gw_request_caller(request), gw_answer_done, request);
}

typedef struct {
    gw_request *request;
    gw_session *session;
} restart;

static void on_restarted(void *context, const gw_error *error)
{
    restart *self = context;
    gw_channels_end_restart(gw_request_state(self->request), self->session);
    if (error)
        gw_answer_error(self->request, error);
    else
        gw_answer_value(self->request, 200, gw_kernel_describe(self->session));
    gw_session_release(&self->session);
    free(self);
}

static void restart_kernel(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    restart *self = gw_alloc(sizeof *self);
    *self = (restart){request, gw_session_hold(session)};
    gw_channels_begin_restart(gw_request_state(request), session);
    gw_session_restart(session, gw_request_caller(request), on_restarted, self);
}

const gw_route gw_jupyter_kernel_routes[] = {
    {.method = "GET", .pattern = "/api", .handle = get_version},
    {.method = "GET", .pattern = "/api/status", .handle = get_status},
    {.method = "GET", .pattern = "/api/kernels", .handle = list_kernels},
    {.method = "POST", .pattern = "/api/kernels", .handle = start_kernel},
    {.method = "GET", .pattern = "/api/kernels/{id}", .handle = get_kernel},
    {.method = "DELETE", .pattern = "/api/kernels/{id}", .handle = delete_kernel},
    {.method = "POST", .pattern = "/api/kernels/{id}/interrupt", .handle = interrupt_kernel},
    {.method = "POST", .pattern = "/api/kernels/{id}/restart", .handle = restart_kernel},
    {0},
};
