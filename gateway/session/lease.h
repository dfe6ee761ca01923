/* Work on a session beside its kernel: files and commands. A lease keeps the session from being
 * frozen, hibernated or deleted for idleness, and taking or releasing one counts as activity. */
#pragma once

#include "gateway/session/session.h"
#include "sandbox/link.h"

#define GW_MAX_LEASES 256

typedef struct gw_lease gw_lease;

typedef enum {
    GW_NEED_READ,    /* The workspace. Wakes nothing. */
    GW_NEED_WRITE,   /* Wakes a hibernated session, whose open files must not change under it. */
    GW_NEED_SANDBOX, /* A running sandbox. A dead session gets a fresh one. */
} gw_need;

/* Called exactly once, perhaps before gw_lease_take returns, with a lease or an error. */
typedef void gw_lease_done(void *context, gw_lease *lease, const gw_error *error);

void gw_lease_take(gw_session *session, gw_need need, gw_lease_done *done, void *context);
void gw_lease_release(gw_lease **lease_p);

/* False, with the reason, once the session is deleted or has another workspace (a rollback). What
 * is written after that is lost, so ask before reporting success. */
bool gw_lease_check(const gw_lease *lease, gw_error *error);
/* The workspace folder, open until the release. The sandbox controls all that is in it. Files that
 * the gateway makes there belong to the sandbox's user, and `disk_mb` shows as ENOSPC. */
int gw_lease_workspace(const gw_lease *lease);
/* In a cluster there is no such descriptor, but only the id of the pod's volume. */
const char *gw_lease_volume(const gw_lease *lease);

/* For GW_NEED_SANDBOX: starts a program as SB_SERVICE_COMMAND describes. `argv` ends with NULL, and
 * `env`, which may be NULL, adds to the session's variables. Nothing is audited here. The channel
 * closes with -EPIPE if the sandbox ends. NULL for a refusal. */
sb_channel *gw_lease_run(gw_lease *lease, const char *folder, const char *const *argv,
                         const json_t *env, bool with_stdin, const sb_channel_handlers *handlers,
                         void *context, gw_error *error);
