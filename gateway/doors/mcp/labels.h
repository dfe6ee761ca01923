/* The names that a model gives to snapshots. They are kept with the session, so two conversations
 * can use the same name, and a model reaches only the snapshots that it took. None expires while
 * the session exists. */
#pragma once

#include "gateway/session/session.h"

#define GW_MCP_MAX_LABELS 16

/* Makes the snapshot `id` the latest. It deletes an earlier one of that label, or else the oldest
 * if there are too many, whose label is then appended to `dropped`. A failure deletes `id`. */
bool gw_mcp_labels_add(gw_gateway *gateway, gw_session *session, const gw_caller *caller,
                       const char *label, const char *id, kp_buffer *dropped, gw_error *error);
/* {"label", "id"}, borrowed from the session. "" finds the latest. NULL with an error that lists
 * the labels. */
const json_t *gw_mcp_labels_find(const gw_session *session, const char *label, gw_error *error);
void gw_mcp_labels_delete_all(gw_gateway *gateway, gw_session *session, const gw_caller *caller);
/* For a session from a version whose labelled snapshots expired. */
void gw_mcp_labels_pin_all(gw_gateway *gateway, const gw_session *session);
