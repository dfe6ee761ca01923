/* The parts of HTTP's grammar that libmicrohttpd leaves to us. Each function is safe on any text.
 */
#pragma once

#include "kernelproto/buffer.h"

/* Pairs are a name and a value, each with its NUL, one after another in a buffer. */
void gw_pairs_add(kp_buffer *pairs, const char *name, const char *value);
/* Start with `*cursor` zero. A buffer that has failed holds none. */
bool gw_pairs_next(const kp_buffer *pairs, size_t *cursor, const char **name, const char **value);
/* The first value of a name, or NULL. `compare` is strcmp or strcasecmp. */
const char *gw_pairs_get(const kp_buffer *pairs, const char *name,
                         int (*compare)(const char *, const char *));

/* Appends a request target's path as it stands, and its query as decoded pairs. False if any of
 * it would decode to NUL: the path then ends before that, and there is no query. */
bool gw_target_split(const char *target, kp_buffer *path, kp_buffer *query);
/* Matches a path that gw_target_split gave against a pattern of door.h. The decoded parameters
 * replace what `params` holds. */
bool gw_pattern_match(const char *pattern, const char *path, kp_buffer *params);

/* Whether a list with commas has this item, in any case and whatever its parameters. `list` may be
 * NULL. */
bool gw_list_has(const char *list, kp_span item);
/* What follows "Bearer" or "token" in an Authorization header, or NULL. */
const char *gw_authorization_token(const char *header);
/* A Host header or an address, without its port and without brackets. */
kp_span gw_host_name(const char *host);
/* Whether no name server can give this name another meaning: an address, or localhost. */
bool gw_host_is_fixed(kp_span name);
