/* The Kubernetes API, for one namespace. All of it blocks, and any thread but the loop's may call.
 */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "gateway/config/config.h"
#include "sandbox/error.h"

#define GW_API_LIMIT_MS 30000

typedef struct gw_api gw_api;

/* It lasts as long as the process. */
gw_api *gw_api_new(const gw_config *config, gw_error *error);

typedef struct {
    const char *method;   /* NULL: GET. PATCH is a merge patch. */
    const char *resource; /* As "pods" or "leases". With a leading slash, a whole path. */
    const char *name;     /* May be NULL. */
    const json_t *body;   /* May be NULL. */
    int64_t deadline_ms;  /* By sb_now_ms. Zero: GW_API_LIMIT_MS from now. */
} gw_api_request;

/* Tries again until the deadline after 429, 5xx and no answer, so a create may find its own object.
 * Zero, or -ENOENT (404), -EEXIST (409), -ESTALE (410), -EPERM for any other refusal, or -EIO.
 * `out` may be NULL. */
int gw_api_call(gw_api *api, gw_api_request request, json_t **out, sb_error *error);

typedef struct {
    char text[64];
} gw_api_version;

/* Gives a new array of what `digest` makes of each object, as they all were at `version`, which may
 * be NULL. */
json_t *gw_api_list(gw_api *api, const char *resource, const char *selector,
                    json_t *(*digest)(const json_t *object), gw_api_version *version,
                    sb_error *error);
/* Reports changes after `version`, and advances it. Zero when the server ends the watch, and
 * -ESTALE when the version has expired. */
int gw_api_watch(gw_api *api, const char *resource, const char *selector, gw_api_version *version,
                 void (*changed)(void *context, const json_t *object, bool deleted), void *context,
                 sb_error *error);

/* A member of an object's metadata, or "". */
const char *gw_api_meta(const json_t *object, const char *name);
/* A new Secret that holds `content` and has the label cellgate/holds, and the way back. */
json_t *gw_api_wrap(const char *name, const char *holds, const json_t *content);
json_t *gw_api_unwrap(const json_t *secret);
