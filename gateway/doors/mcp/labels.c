#include "gateway/doors/mcp/labels.h"

#include <string.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/session/snapshot.h"
#include "sandbox/smallfile.h"

/* [{"label", "id"}], oldest first. Another shape would get another name. */
static const char note_name[] = "mcp.snapshots.1";

static void delete_snapshot(gw_gateway *gateway, const gw_caller *caller, const json_t *entry)
{
    gw_error error;
    /* It may be deleted already. If it cannot go now, it expires after its session. */
    (void)gw_snapshot_delete(gateway, caller, sb_json_text(entry, "id"), &error);
}

static size_t index_of(const json_t *entries, const char *label)
{
    size_t i = 0;
    while (i < json_array_size(entries) &&
           strcmp(sb_json_text(json_array_get(entries, i), "label"), label) != 0)
        i++;
    return i;
}

bool gw_mcp_labels_add(gw_gateway *gateway, gw_session *session, const gw_caller *caller,
                       const char *label, const char *id, kp_buffer *dropped, gw_error *error)
{
    json_t *entries = gw_must(json_array());
    json_array_extend(entries, gw_session_note(session, note_name));
    size_t at = index_of(entries, label);
    if (at == GW_MCP_MAX_LABELS) {
        at = 0;
        kp_buffer_add_text(dropped, sb_json_text(json_array_get(entries, at), "label"));
    }
    json_auto_t *old = json_incref(json_array_get(entries, at));
    json_auto_t *new = gw_must(json_pack("{ssss}", "label", label, "id", id));
    json_array_remove(entries, at);
    json_array_append(entries, new);
    bool stored = gw_session_set_note(session, note_name, entries, error);
    if (stored)
        gw_snapshot_pin(gateway, id);
    if (old || !stored)
        delete_snapshot(gateway, caller, stored ? old : new);
    return stored;
}

const json_t *gw_mcp_labels_find(const gw_session *session, const char *label, gw_error *error)
{
    const json_t *entries = gw_session_note(session, note_name);
    size_t count = json_array_size(entries);
    if (count == 0) {
        gw_fail(error, 404, "snapshot_not_found", "No snapshot has been taken in this sandbox.");
        return NULL;
    }
    size_t at = *label ? index_of(entries, label) : count - 1;
    if (at < count)
        return json_array_get(entries, at);
    kp_buffer_auto known = {0};
    for (size_t i = 0; i < count; i++)
        kp_buffer_format(&known, "%s\"%s\"", i ? ", " : "",
                         sb_json_text(json_array_get(entries, i), "label"));
    gw_fail(error, 404, "snapshot_not_found", "There is no snapshot \"%s\". Choose from: %s.",
            label, kp_buffer_span(&known).data);
    return NULL;
}

void gw_mcp_labels_delete_all(gw_gateway *gateway, gw_session *session, const gw_caller *caller)
{
    const json_t *entries = gw_session_note(session, note_name);
    for (size_t i = 0; i < json_array_size(entries); i++)
        delete_snapshot(gateway, caller, json_array_get(entries, i));
}

void gw_mcp_labels_pin_all(gw_gateway *gateway, const gw_session *session)
{
    const json_t *entries = gw_session_note(session, note_name);
    for (size_t i = 0; i < json_array_size(entries); i++)
        gw_snapshot_pin(gateway, sb_json_text(json_array_get(entries, i), "id"));
}
