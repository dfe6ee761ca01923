/* What the gateway says of itself. */
#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"
#include "gateway/session/info.h"
#include "sandbox/embed.h"

extern const sb_embedded_file gw_openapi_files[];

static void show_health(gw_request *request)
{
    gw_answer_value(request, 200, json_pack("{ss}", "status", "ok"));
}

static void show_info(gw_request *request)
{
    gw_answer_value(request, 200, gw_info_describe(gw_request_gateway(request)));
}

static void list_templates(gw_request *request)
{
    json_t *templates =
        gw_templates_describe(gw_request_gateway(request), gw_request_caller(request));
    gw_answer_value(request, 200, json_pack("{so}", "templates", templates));
}

/* It is seldom asked for, so it is not kept in memory. */
static void show_openapi(gw_request *request)
{
    json_t *document = gw_must(json_object());
    for (const sb_embedded_file *file = gw_openapi_files; file->name; file++) {
        json_auto_t *fragment = json_loads(file->start, JSON_REJECT_DUPLICATES, NULL);
        if (json_object_update_recursive(document, fragment) < 0) {
            json_decref(document);
            gw_answer_fail(request, 500, "internal_error", "%s cannot be read.", file->name);
            return;
        }
    }
    const char *base = gw_request_base_path(request);
    json_object_set_new(json_object_get(document, "info"), "version",
                        json_string(CELLGATE_VERSION));
    json_object_set_new(document, "servers", json_pack("[{ss}]", "url", *base ? base : "/"));
    gw_answer_value(request, 200, document);
}

const gw_route gw_v1_about_routes[] = {
    {"GET", "/healthz", show_health, GW_ROUTE_PUBLIC, NULL},
    {"GET", "/v1/info", show_info, 0, NULL},
    {"GET", "/v1/templates", list_templates, 0, NULL},
    {"GET", "/openapi.json", show_openapi, 0, NULL},
    {0},
};
