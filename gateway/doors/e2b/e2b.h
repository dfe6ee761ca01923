/* The E2B protocol: its control plane, and the two servers that an E2B sandbox holds (envd and the
 * code interpreter). An E2B sandbox is a session. Private to this folder. */
#pragma once

#include <sys/queue.h>

#include "gateway/doors/common/door.h"

/* The SDKs choose their features by it: this one has streamed uploads, and no file metadata. */
#define GW_E2B_ENVD_VERSION "0.5.7"
/* The SDKs build the host PORT-ID.DOMAIN, and with no domain they take E2B's own. Older ones send
 * code and the sandbox's token there. Every name under this one means loopback (RFC 6761). */
#define GW_E2B_DOMAIN "localhost"
#define GW_E2B_USER "user"
#define GW_E2B_DEFAULT_TIMEOUT_S 300

/* What gw_request_state gives. */
typedef struct {
    struct gw_e2b_processes *processes;
    LIST_HEAD(, gw_e2b_call) creations; /* Those under way that have an Idempotency-Key. */
} gw_e2b_state;

/* Empties `creations`. Each still ends by itself. */
void gw_e2b_creations_forget(gw_e2b_state *state);

extern const gw_route gw_e2b_lifecycle_routes[], gw_e2b_listing_routes[], gw_e2b_snapshot_routes[],
    gw_e2b_execute_routes[], gw_e2b_context_routes[], gw_e2b_file_routes[], gw_e2b_process_routes[];

/* Fills in a 501 that names the feature, and returns false. */
bool gw_e2b_refuse(gw_error *error, const char *feature);
/* Refuses each of these members that asks for something. `names` ends with NULL. */
bool gw_e2b_refuse_members(kp_span object, const char *const *names, gw_error *error);
/* The body as a JSON object, or empty. Unknown members are let through, as E2B does. */
bool gw_e2b_read_body(gw_request *request, kp_span *out, gw_error *error);
/* A member, or an empty span if it is missing or null. */
kp_span gw_e2b_member(kp_span object, const char *name);
/* Adds a member that is an object of environment variables to `out`. */
bool gw_e2b_read_env(kp_span object, const char *name, json_t *out, gw_error *error);

/* What this door stores with a session. The result is borrowed, or NULL. */
json_t *gw_e2b_recall(const gw_session *session, const char *name);
/* Consumes `value`. NULL forgets it. */
bool gw_e2b_remember(gw_session *session, const char *name, json_t *value, gw_error *error);

/* As E2B means it. A session that only sleeps for idleness is running. */
bool gw_e2b_is_paused(const gw_session *session);
/* Appends the members that describe a sandbox, without braces. */
void gw_e2b_write_members(gw_session *session, kp_buffer *out);

/* Adds an item to `entries`, a list's items in any order. */
void gw_e2b_page_add(kp_buffer *entries, const char *created_at, const char *id, void *item);
/* Answers with the page that `limit`, `order` and `nextToken` in the query ask for. */
void gw_e2b_page_answer(gw_request *request, kp_buffer *entries,
                        void (*write)(void *item, kp_buffer *out));
