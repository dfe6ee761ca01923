#include "gateway/doors/e2b/contexts.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "gateway/base/memory.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/session/info.h"
#include "sandbox/smallfile.h"
#include "sandbox/workspace.h"

#define DEFAULT_ID "default"
#define MAX_CONTEXTS 64
#define MAX_CWD_BYTES 1024

/* The session's note maps each id to {cwd, namespace}. A restart picks a new namespace. */

static void find_language(gw_gateway *gateway, const gw_session *session, char out[GW_NAME_SIZE])
{
    json_auto_t *templates = gw_templates_describe(gateway, GW_SELF);
    out[0] = 0;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *each = json_array_get(templates, i);
        if (strcmp(sb_json_text(each, "name"), gw_session_facts_of(session)->template_name) == 0)
            snprintf(out, GW_NAME_SIZE, "%s", sb_json_text(each, "language"));
    }
}

/* `feature`, unless it is NULL, names something that only the Python launcher can do. */
static bool check_language(gw_gateway *gateway, const gw_session *session, kp_span body,
                           const char *feature, gw_error *error)
{
    char wanted[GW_NAME_SIZE] = "", spoken[GW_NAME_SIZE], text[4 * GW_NAME_SIZE];
    if (!gw_field_text(gw_e2b_member(body, "language"), "language", wanted, sizeof wanted, error))
        return false;
    if (!*wanted && !feature)
        return true;
    find_language(gateway, session, spoken);
    const char *whole = strcmp(wanted, "js") == 0   ? "javascript"
                        : strcmp(wanted, "ts") == 0 ? "typescript"
                                                    : wanted;
    if (*whole && strcasecmp(whole, spoken) != 0)
        snprintf(text, sizeof text, "the language \"%s\" in a sandbox whose template runs %s",
                 wanted, spoken);
    else if (feature && strcasecmp(spoken, "python") != 0)
        snprintf(text, sizeof text, "%s outside Python", feature);
    else
        return true;
    return gw_e2b_refuse(error, text);
}

static bool fail_unknown(gw_error *error, const char *id)
{
    return gw_fail(error, 404, "context_not_found", "Context %.64s not found.", id);
}

bool gw_e2b_write_directions(gw_gateway *gateway, gw_session *session, kp_span body, kp_buffer *out,
                             gw_error *error)
{
    char id[GW_NAME_SIZE] = DEFAULT_ID;
    json_auto_t *env = gw_must(json_object());
    if (!gw_field_text(gw_e2b_member(body, "context_id"), "context_id", id, sizeof id, error) ||
        !gw_e2b_read_env(body, "env_vars", env, error) ||
        !check_language(gateway, session, body, json_object_size(env) ? "env_vars" : NULL, error))
        return false;
    json_t *contexts = gw_e2b_recall(session, "contexts");
    json_t *chosen = json_object_get(contexts, id), *each;
    if (!chosen && strcmp(id, DEFAULT_ID) != 0)
        return fail_unknown(error, id);
    json_t *living = gw_must(json_array());
    const char *key;
    json_object_foreach (contexts, key, each)
        json_array_append(living, json_object_get(each, "namespace"));
    json_auto_t *directions = gw_must(json_pack("{s:O,s:O*,s:o,s:b}", "env", env, "context", chosen,
                                                "namespaces", living, "structured", true));
    gw_json_write(out, directions);
    return true;
}

static json_t *describe(gw_request *request, const gw_session *session, const char *id,
                        const char *cwd)
{
    char language[GW_NAME_SIZE] = "python";
    if (strcmp(id, DEFAULT_ID) == 0)
        find_language(gw_request_gateway(request), session, language);
    return json_pack("{s:s,s:o,s:s}", "id", id, "language", gw_json_text(kp_span_of(language)),
                     "cwd", cwd);
}

/* Gives the context a new namespace, or removes it if `cwd` is NULL. */
static bool store(gw_session *session, const char *id, const char *cwd, gw_error *error)
{
    json_t *old = gw_e2b_recall(session, "contexts");
    json_t *contexts = gw_must(old ? json_copy(old) : json_object());
    char name[KP_UUID_SIZE];
    kp_uuid_make(name);
    if (cwd)
        json_object_set_new(contexts, id, json_pack("{s:s,s:s}", "cwd", cwd, "namespace", name));
    else
        json_object_del(contexts, id);
    return gw_e2b_remember(session, "contexts", contexts, error);
}

static bool has_room(const gw_session *session, gw_error *error)
{
    return json_object_size(gw_e2b_recall(session, "contexts")) < MAX_CONTEXTS ||
           gw_fail(error, 429, "too_many_contexts",
                   "A sandbox may have %d contexts. Remove one first.", MAX_CONTEXTS);
}

static void create(gw_request *request)
{
    gw_error error;
    kp_span body;
    char id[KP_UUID_SIZE], cwd[MAX_CWD_BYTES] = SB_GUEST_HOME;
    kp_uuid_make(id);
    gw_session *session = gw_e2b_sandbox(request, &error);
    if (session && has_room(session, &error) && gw_e2b_read_body(request, &body, &error) &&
        gw_field_text(gw_e2b_member(body, "cwd"), "cwd", cwd, sizeof cwd, &error) &&
        check_language(gw_request_gateway(request), session, body, "further contexts", &error) &&
        store(session, id, cwd, &error))
        gw_answer_value(request, 200, describe(request, session, id, cwd));
    else
        gw_answer_error(request, &error);
}

static void list(gw_request *request)
{
    gw_error error;
    const gw_session *session = gw_e2b_sandbox(request, &error);
    if (!session) {
        gw_answer_error(request, &error);
        return;
    }
    json_t *all = json_pack("[o]", describe(request, session, DEFAULT_ID, SB_GUEST_HOME));
    json_t *contexts = gw_e2b_recall(session, "contexts"), *each;
    const char *id;
    json_object_foreach (contexts, id, each)
        json_array_append_new(all, describe(request, session, id, sb_json_text(each, "cwd")));
    gw_answer_value(request, 200, all);
}

static void change(gw_request *request, bool keep)
{
    gw_error error;
    const char *id = gw_request_param(request, "context");
    gw_session *session = gw_e2b_sandbox(request, &error);
    const json_t *context =
        session ? json_object_get(gw_e2b_recall(session, "contexts"), id) : NULL;
    if (!session) {
        gw_answer_error(request, &error);
    } else if (strcmp(id, DEFAULT_ID) != 0) {
        bool done = context ? store(session, id, keep ? sb_json_text(context, "cwd") : NULL, &error)
                            : fail_unknown(&error, id);
        gw_answer_done(request, done ? NULL : &error);
    } else if (keep) {
        gw_session_restart(session, gw_request_caller(request), gw_answer_done, request);
    } else {
        gw_e2b_refuse(&error, "removing the default context");
        gw_answer_error(request, &error);
    }
}

static void restart(gw_request *request)
{
    change(request, true);
}

static void remove_context(gw_request *request)
{
    change(request, false);
}

const gw_route gw_e2b_context_routes[] = {
    {"POST", "/contexts", create, 0, NULL},
    {"GET", "/contexts", list, 0, NULL},
    {"POST", "/contexts/{context}/restart", restart, 0, NULL},
    {"DELETE", "/contexts/{context}", remove_context, 0, NULL},
    {0},
};
