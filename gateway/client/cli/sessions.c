#include "gateway/client/cli/sessions.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/bounds.h"
#include "gateway/base/fields.h"
#include "gateway/base/memory.h"

#define SHORTEST_NAME 4

/* The object that is a member of `request`, made if need be. */
static json_t *part(json_t *request, const char *name)
{
    if (!json_object_get(request, name))
        json_object_set_new(request, name, json_object());
    return json_object_get(request, name);
}

static bool add_variable(json_t *request, const char *assignment, gw_error *error)
{
    gw_text_auto *name = gw_must(strndup(assignment, strcspn(assignment, "=")));
    const char *equals = strchr(assignment, '='), *value = equals ? equals + 1 : getenv(name);
    if (!value)
        return gw_fail(error, 400, "invalid_argument", "--env %s names no variable of yours", name);
    return json_object_set_new(part(request, "env"), name, json_string(value)) == 0 ||
           gw_fail(error, 400, "invalid_argument", "--env %s is not UTF-8", name);
}

static bool add_numbers(const gw_arguments *arguments, json_t *request, gw_error *error)
{
    static const struct {
        const char *option, *part, *field;
    } numbers[] = {{"memory-mb", "limits", "memory_mb"},
                   {"cpus", "limits", "cpus"},
                   {"ttl", NULL, "ttl"},
                   {"idle-timeout", NULL, "idle_timeout"}};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        double value = -1;
        if (!gw_argument_number(arguments, numbers[i].option, 0, GW_MAX_SECONDS, &value, error))
            return false;
        if (value >= 0)
            json_object_set_new(numbers[i].part ? part(request, numbers[i].part) : request,
                                numbers[i].field, json_real(value));
    }
    return true;
}

bool gw_cli_session_request(const gw_arguments *arguments, double idle_timeout_s, kp_buffer *out,
                            gw_error *error)
{
    json_auto_t *request = gw_must(json_object()), *allowed = gw_must(json_array());
    const char *value;
    if ((value = gw_argument(arguments, "template")))
        json_object_set_new(request, "template", gw_json_text(kp_span_of(value)));
    if ((value = gw_argument(arguments, "snapshot")))
        json_object_set_new(request, "snapshot", gw_json_text(kp_span_of(value)));
    for (size_t cursor = 0; (value = gw_argument_next(arguments, "env", &cursor));)
        if (!add_variable(request, value, error))
            return false;
    for (size_t cursor = 0; (value = gw_argument_next(arguments, "allow", &cursor));)
        json_array_append_new(allowed, gw_json_text(kp_span_of(value)));
    if (json_array_size(allowed))
        json_object_set(part(request, "network"), "allow", allowed);
    if (idle_timeout_s > 0)
        json_object_set_new(request, "idle_timeout", json_real(idle_timeout_s));
    if (!add_numbers(arguments, request, error))
        return false;
    gw_json_write(out, request);
    return true;
}

const char *gw_cli_session_option_given(const gw_arguments *arguments)
{
    static const gw_option options[] = {GW_OPTIONS_NEW_SESSION};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (gw_argument(arguments, options[i].name))
            return options[i].name;
    return NULL;
}

bool gw_cli_session_list(const gw_remote *remote, kp_buffer *out, gw_error *error)
{
    char next[256] = "";
    const char *separator = "";
    kp_buffer_add_text(out, "[");
    do {
        kp_buffer_auto path = {0}, page = {0};
        kp_buffer_format(&path, "/v1/sessions%s", *next ? "?after=" : "");
        gw_remote_add_name(&path, next);
        if (!gw_remote_json(remote, "GET", path.data, KP_SPAN(""), &page, error))
            return false;
        kp_span body = kp_json_trim(kp_buffer_span(&page)), session;
        kp_span sessions = kp_json_get(body, "sessions");
        if (kp_json_type_of(sessions) != KP_JSON_ARRAY)
            return gw_fail(error, 502, "refused", "%s is not a cellgate gateway",
                           gw_remote_url(remote));
        for (size_t cursor = 0; kp_json_next(sessions, &cursor, NULL, &session); separator = ",") {
            kp_buffer_add_text(out, separator);
            kp_json_write_line(out, session);
        }
        kp_json_read_name(kp_json_get(body, "next"), next, sizeof next);
    } while (*next && out->status == KP_OK);
    kp_buffer_add_text(out, "]");
    return out->status == KP_OK ||
           gw_fail(error, 502, "too_large", "the list of sessions is too large to hold");
}

bool gw_cli_session_is_name(kp_span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr("0123456789abcdef-", text.data[i]))
            return false;
    return text.size >= SHORTEST_NAME && text.size < KP_UUID_SIZE;
}

bool gw_cli_session_id(kp_span session, char id[KP_UUID_SIZE], gw_error *error)
{
    kp_json_read_name(kp_json_get(kp_json_trim(session), "id"), id, KP_UUID_SIZE);
    return gw_cli_session_is_name(kp_span_of(id)) ||
           gw_fail(error, 502, "refused", "the gateway's answer names no session");
}

bool gw_cli_session_find(const gw_remote *remote, const char *name, char id[KP_UUID_SIZE],
                         gw_error *error)
{
    if (!gw_cli_session_is_name(kp_span_of(name)))
        return gw_fail(error, 400, "invalid_argument",
                       "\"%.100s\" is not a session's id, or at least %d characters of its start",
                       name, SHORTEST_NAME);
    snprintf(id, KP_UUID_SIZE, "%s", name);
    if (strlen(name) == KP_UUID_SIZE - 1)
        return true;
    kp_buffer_auto list = {0};
    if (!gw_cli_session_list(remote, &list, error))
        return false;
    size_t matches = 0;
    kp_span session;
    for (size_t cursor = 0; kp_json_next(kp_buffer_span(&list), &cursor, NULL, &session);) {
        char each[KP_UUID_SIZE];
        if (!gw_cli_session_id(session, each, error))
            return false;
        if (!strncmp(each, name, strlen(name)) && ++matches)
            memcpy(id, each, sizeof each);
    }
    return matches == 1 ||
           gw_fail(error, 404, "refused", "%s id starts with %s; `cellgate ls` lists them",
                   matches ? "more than one session's" : "no session's", name);
}

bool gw_cli_session_call(const gw_remote *remote, const char *method, const char *id,
                         const char *suffix, kp_span body, kp_buffer *answer, gw_error *error)
{
    kp_buffer_auto path = {0};
    kp_buffer_format(&path, "/v1/sessions/%s%s", id, suffix);
    return gw_remote_json(remote, method, gw_must(path.data), body, answer, error);
}
