/* What the verbs that run code share. */
#pragma once

#include "gateway/client/cli/sessions.h"

/* As timeout(1) and the shells have them. */
enum {
    GW_EXIT_TIMEOUT = 124,
    GW_EXIT_NOT_RUN = 125,
    GW_EXIT_INTERRUPTED = 130,
    GW_EXIT_DIED = 137
};

/* For a result's status, as a JSON string. */
int gw_cli_exit_code(kp_span status);
/* Fills the error in from a "failure" event, and returns false. */
bool gw_cli_event_fail(kp_span event, gw_error *error);
/* Names the cell, since another client's may be the one that runs. */
void gw_cli_cell_cancel(const gw_remote *remote, const char *session, const char *cell);

/* With this idle timeout, a session made for one command goes by itself if the command is killed.
 */
#define GW_ORPHAN_TIMEOUT_S 60

/* Waits through one signal, so that the session can be deleted. */
bool gw_cli_scratch_create(const gw_remote *remote, kp_span recipe, char id[KP_UUID_SIZE],
                           gw_error *error);
void gw_cli_scratch_delete(const gw_remote *remote, const char *id);
