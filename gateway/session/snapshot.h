/* Snapshots that users take: a session's memory and workspace at one moment. */
#pragma once

#include "gateway/session/session.h"

/* Borrows the snapshot as /v1 shows it: id, name, session, template, tenant, limits, size_bytes,
 * created_at and expires_at. */
typedef void gw_snapshot_done(void *context, const json_t *snapshot, const gw_error *error);

/* `request` is the body of POST /v1/sessions/{id}/snapshots, {name?, ttl?}, or empty. A tenant's
 * names are unique (409). Without a ttl, only a snapshot that has no name expires. */
void gw_snapshot_take(gw_session *session, const gw_caller *caller, kp_span request,
                      gw_snapshot_done *done, void *context);
/* A new array of those that the caller may see, oldest first. */
json_t *gw_snapshot_list(gw_gateway *gateway, const gw_caller *caller);
/* A new object, or NULL and 404. */
json_t *gw_snapshot_describe(gw_gateway *gateway, const gw_caller *caller, const char *id_or_name,
                             gw_error *error);
bool gw_snapshot_delete(gw_gateway *gateway, const gw_caller *caller, const char *id_or_name,
                        gw_error *error);
/* Keeps a snapshot for as long as its session exists. snapshot_ttl counts from the session's end.
 */
void gw_snapshot_pin(gw_gateway *gateway, const char *id);
