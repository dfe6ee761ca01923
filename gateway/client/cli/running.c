#include "gateway/client/cli/running.h"

#include <stdlib.h>

#include "gateway/client/cli/signals.h"
#include "kernelproto/rawjson.h"

int gw_cli_exit_code(kp_span status)
{
    return kp_json_is(status, "ok")            ? EXIT_SUCCESS
           : kp_json_is(status, "timeout")     ? GW_EXIT_TIMEOUT
           : kp_json_is(status, "interrupted") ? GW_EXIT_INTERRUPTED
           : kp_json_is(status, "died")        ? GW_EXIT_DIED
                                               : EXIT_FAILURE;
}

bool gw_cli_event_fail(kp_span event, gw_error *error)
{
    kp_buffer_auto message = {0};
    kp_json_read_string(&message, kp_json_get(kp_json_get(event, "error"), "message"));
    return gw_fail(error, 502, "refused", "%s", kp_buffer_span(&message).data);
}

void gw_cli_cell_cancel(const gw_remote *remote, const char *session, const char *cell)
{
    kp_buffer_auto suffix = {0};
    kp_buffer_add_text(&suffix, "/executions/");
    gw_remote_add_name(&suffix, cell);
    kp_buffer_add_text(&suffix, "/cancel");
    gw_error error;
    /* The cell may have ended meanwhile. If the gateway has, the stream tells. */
    (void)gw_cli_session_call(remote, "POST", session, suffix.data, KP_SPAN(""), NULL, &error);
}

static bool first_signal_waits(void *context)
{
    (void)context;
    return gw_signals_count() < 2;
}

bool gw_cli_scratch_create(const gw_remote *remote, kp_span recipe, char id[KP_UUID_SIZE],
                           gw_error *error)
{
    kp_buffer_auto session = {0};
    const gw_call create = {.method = "POST",
                            .path = "/v1/sessions",
                            .body = recipe,
                            .answer = &session,
                            .tick = first_signal_waits};
    return gw_remote_call(remote, &create, error) &&
           gw_cli_session_id(kp_buffer_span(&session), id, error);
}

void gw_cli_scratch_delete(const gw_remote *remote, const char *id)
{
    gw_error error;
    /* If this fails, the idle timeout does it. */
    (void)gw_cli_session_call(remote, "DELETE", id, "", KP_SPAN(""), NULL, &error);
}
