/* Sessions, as every door sees them. Lifecycle, limits, ownership and audit are behind these
 * functions, so a door only translates.
 *
 * A session that a function gives is borrowed until the loop's next handler; hold it to keep it. A
 * held session that was deleted stays readable, and everything else on it fails with 404.
 * Operations on one session run in the order of the calls. */
#pragma once

#include <jansson.h>

#include "gateway/base/caller.h"
#include "gateway/base/gateway.h"
#include "gateway/config/config.h"
#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

typedef struct gw_session gw_session;

typedef enum { GW_STARTING, GW_IDLE, GW_BUSY, GW_PAUSED, GW_HIBERNATED, GW_DEAD } gw_state;

/* As the API spells it. */
const char *gw_state_name(gw_state state);

/* What is known of a session. Only the core writes it. */
typedef struct {
    char id[KP_UUID_SIZE];
    char tenant[GW_NAME_SIZE];
    char template_name[GW_NAME_SIZE];
    sb_limits limits;
    json_t *env;       /* The request's own variables. */
    json_t *allow;     /* Its network policy. */
    char *metadata;    /* A JSON object, as the caller wrote it. */
    char *exit_reason; /* Why the last kernel ended, until the next one is ready. Else NULL. */
    int64_t created_unix_us, last_activity_unix_us;
    int64_t expires_unix_us; /* Zero for never. */
    double idle_timeout_s;   /* Zero for none. */
    unsigned connections;    /* Frontends connected now. */
    bool deleted;
} gw_session_facts;

typedef struct {
    double cpu_seconds; /* Of all its kernels so far. */
    int64_t memory_bytes, disk_bytes;
} gw_usage;

typedef void gw_session_done(void *context, gw_session *session, const gw_error *error);
typedef void gw_fork_done(void *context, gw_session *const *copies, size_t count,
                          const gw_error *error);

/* `request` is the body of POST /v1/sessions as strict JSON, or empty. `done` gets a session that
 * is ready. A transient session is not stored, so it ends with the gateway; its maker deletes it.
 */
void gw_session_create(gw_gateway *gateway, const gw_caller *caller, kp_span request,
                       bool transient, gw_session_done *done, void *context);
/* NULL and 404 for an id that is unknown or another tenant's. */
gw_session *gw_session_find(gw_gateway *gateway, const gw_caller *caller, const char *id,
                            gw_error *error);
/* Steps through the sessions that the caller may see, oldest first. Start with NULL. */
gw_session *gw_session_next(gw_gateway *gateway, const gw_caller *caller, const gw_session *after);

gw_session *gw_session_hold(gw_session *session);
void gw_session_release(gw_session **session_p);

const gw_session_facts *gw_session_facts_of(const gw_session *session);
gw_state gw_session_state(const gw_session *session);
/* Reads a few small files of the system. */
gw_usage gw_session_usage(gw_session *session);
/* Appends the session as /v1 shows it. */
void gw_session_write(gw_session *session, kp_buffer *out);

/* For these, `done` may be NULL. */
void gw_session_delete(gw_session *session, const gw_caller *caller, gw_done *done, void *context);
/* Interrupts the running cell, whichever door it came through. Queued cells still run. */
void gw_session_interrupt(gw_session *session, const gw_caller *caller, gw_done *done,
                          void *context);
/* A fresh kernel on the same workspace. Work in flight fails, and frontends stay attached. */
void gw_session_restart(gw_session *session, const gw_caller *caller, gw_done *done, void *context);
void gw_session_pause(gw_session *session, const gw_caller *caller, gw_done *done, void *context);
/* Wakes a paused or hibernated session, or gives a dead one a fresh kernel. */
void gw_session_resume(gw_session *session, const gw_caller *caller, gw_done *done, void *context);
void gw_session_hibernate(gw_session *session, const gw_caller *caller, gw_done *done,
                          void *context);
/* `snapshot` is an id or a name. */
void gw_session_rollback(gw_session *session, const gw_caller *caller, const char *snapshot,
                         gw_done *done, void *context);

/* All the copies, or none. They have no notes. */
void gw_session_fork(gw_session *session, const gw_caller *caller, size_t count, gw_fork_done *done,
                     void *context);
/* Deletes the session that long from now. Zero for never. */
bool gw_session_set_ttl(gw_session *session, const gw_caller *caller, double ttl_s,
                        gw_error *error);
/* Deletes the session after that long without use. Zero for never. */
bool gw_session_set_idle_timeout(gw_session *session, double timeout_s, gw_error *error);

/* A door's own data, stored with the session and never shown. The result is borrowed, or NULL. */
json_t *gw_session_note(const gw_session *session, const char *name);
/* Consumes `value`. NULL removes the note. */
bool gw_session_set_note(gw_session *session, const char *name, json_t *value, gw_error *error);

/* Writes an audit record about the session. See gw_audit_write. */
bool gw_session_audit(gw_session *session, const gw_caller *caller, const char *event, kp_span code,
                      json_t *details, gw_error *error);
