/* Sessions, as the client verbs name, make and list them. */
#pragma once

#include "gateway/client/cli/remote.h"
#include "kernelproto/message.h"

/* What gw_cli_session_request reads. */
/* clang-format off */
#define GW_OPTIONS_NEW_SESSION                                                                     \
    {"template", 't', "NAME", "the template to start from (default: python3)"},                    \
    {"snapshot", 0, "ID", "the snapshot to start from, by id or name"},                            \
    {"env", 'e', "NAME[=VALUE]", "set a variable, or pass one of yours on; may be repeated"},      \
    {"allow", 0, "HOST", "let the code reach HOST[:PORT] or *.DOMAIN; may be repeated"},           \
    {"memory-mb", 0, "N", "the memory limit"},                                                     \
    {"cpus", 0, "N", "the CPU limit"}
/* clang-format on */

/* Appends the body of POST /v1/sessions, from those options and --ttl and --idle-timeout. A failure
 * is for gw_cli_misuse. `idle_timeout_s` is the default, and zero leaves it to the gateway. */
bool gw_cli_session_request(const gw_arguments *arguments, double idle_timeout_s, kp_buffer *out,
                            gw_error *error);
/* The first of GW_OPTIONS_NEW_SESSION that was given, or NULL. */
const char *gw_cli_session_option_given(const gw_arguments *arguments);

/* Appends a JSON array of all the caller's sessions, from every page. */
bool gw_cli_session_list(const gw_remote *remote, kp_buffer *out, gw_error *error);
/* Whether the text could be an id, or enough of the start of one. */
bool gw_cli_session_is_name(kp_span text);
/* Finds the id that starts with `name`. */
bool gw_cli_session_find(const gw_remote *remote, const char *name, char id[KP_UUID_SIZE],
                         gw_error *error);
/* Reads the id of a session in the gateway's answer. */
bool gw_cli_session_id(kp_span session, char id[KP_UUID_SIZE], gw_error *error);
/* Calls /v1/sessions/ID and `suffix`, as gw_remote_json does. */
bool gw_cli_session_call(const gw_remote *remote, const char *method, const char *id,
                         const char *suffix, kp_span body, kp_buffer *answer, gw_error *error);
