#include "gateway/doors/common/door.h"
#include "gateway/session/snapshot.h"

static void taken(void *request, const json_t *snapshot, const gw_error *error)
{
    if (error)
        gw_answer_error(request, error);
    else
        gw_answer_value(request, 201, json_deep_copy(snapshot));
}

static void take(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (!session)
        return;
    gw_error error;
    kp_span body;
    if (gw_request_json(request, &body, &error))
        gw_snapshot_take(session, gw_request_caller(request), body, taken, request);
    else
        gw_answer_error(request, &error);
}

static void list(gw_request *request)
{
    json_t *snapshots = gw_snapshot_list(gw_request_gateway(request), gw_request_caller(request));
    gw_answer_value(request, 200, json_pack("{so}", "snapshots", snapshots));
}

static void show(gw_request *request)
{
    gw_error error;
    json_t *snapshot = gw_snapshot_describe(gw_request_gateway(request), gw_request_caller(request),
                                            gw_request_param(request, "snapshot"), &error);
    if (snapshot)
        gw_answer_value(request, 200, snapshot);
    else
        gw_answer_error(request, &error);
}

static void delete_snapshot(gw_request *request)
{
    gw_error error;
    bool deleted = gw_snapshot_delete(gw_request_gateway(request), gw_request_caller(request),
                                      gw_request_param(request, "snapshot"), &error);
    gw_answer_done(request, deleted ? NULL : &error);
}

const gw_route gw_v1_snapshot_routes[] = {
    {"POST", "/v1/sessions/{id}/snapshots", take, 0, NULL},
    {"GET", "/v1/snapshots", list, 0, NULL},
    {"GET", "/v1/snapshots/{snapshot}", show, 0, NULL},
    {"DELETE", "/v1/snapshots/{snapshot}", delete_snapshot, 0, NULL},
    {0},
};
