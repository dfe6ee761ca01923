/* Snapshots, which E2B treats as templates. */
#include <string.h>

#include "gateway/doors/e2b/e2b.h"
#include "gateway/session/snapshot.h"
#include "sandbox/smallfile.h"

static void write_snapshot(const json_t *snapshot, kp_buffer *out)
{
    const char *name = sb_json_text(snapshot, "name");
    kp_buffer_format(out, "{\"snapshotID\":\"%s\",\"names\":[", sb_json_text(snapshot, "id"));
    if (*name)
        kp_json_write_string(out, kp_span_of(name));
    kp_buffer_add_text(out, "]}");
}

static void taken(void *request, const json_t *snapshot, const gw_error *error)
{
    if (error) {
        gw_answer_error(request, error);
        return;
    }
    kp_buffer_auto body = {0};
    write_snapshot(snapshot, &body);
    gw_answer_json(request, 201, &body);
}

static void take(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    gw_error error;
    kp_span body;
    if (!gw_e2b_read_body(request, &body, &error) ||
        (kp_span_is(gw_e2b_member(body, "memory"), "false") &&
         !gw_e2b_refuse(&error, "snapshots without memory"))) {
        gw_answer_error(request, &error);
        return;
    }
    kp_span name = gw_e2b_member(body, "name");
    kp_buffer_auto wanted = {0};
    kp_buffer_add_text(&wanted, "{\"name\":");
    kp_buffer_add(&wanted, name.size ? name : KP_SPAN("null"));
    kp_buffer_add_text(&wanted, "}");
    gw_snapshot_take(session, gw_request_caller(request), kp_buffer_span(&wanted), taken, request);
}

static bool passes(const gw_request *request, const char *key, const json_t *snapshot,
                   const char *member)
{
    const char *wanted = gw_request_query(request, key);
    return !wanted || strcmp(wanted, sb_json_text(snapshot, member)) == 0;
}

static void write_listed(void *snapshot, kp_buffer *out)
{
    write_snapshot(snapshot, out);
}

static void list(gw_request *request)
{
    json_auto_t *all = gw_snapshot_list(gw_request_gateway(request), gw_request_caller(request));
    kp_buffer_auto entries = {0};
    size_t i;
    json_t *each;
    json_array_foreach (all, i, each)
        if (passes(request, "sandboxID", each, "session") && passes(request, "name", each, "name"))
            gw_e2b_page_add(&entries, sb_json_text(each, "created_at"), sb_json_text(each, "id"),
                            each);
    gw_e2b_page_answer(request, &entries, write_listed);
}

static void delete_snapshot(gw_request *request)
{
    gw_error error;
    bool deleted = gw_snapshot_delete(gw_request_gateway(request), gw_request_caller(request),
                                      gw_request_param(request, "snapshot"), &error);
    gw_answer_done(request, deleted ? NULL : &error);
}

const gw_route gw_e2b_snapshot_routes[] = {
    {"POST", "/sandboxes/{id}/snapshots", take, 0, NULL},
    {"GET", "/snapshots", list, 0, NULL},
    {"DELETE", "/templates/{snapshot}", delete_snapshot, 0, NULL},
    {0},
};
