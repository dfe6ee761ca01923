/* /v1/sessions: making, listing and ending sessions, and moving them between states. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/door.h"

#define MAX_PAGE 1000
#define MAX_SNAPSHOT_NAME_SIZE 256

static void answer_session(gw_request *request, unsigned status, gw_session *session)
{
    kp_buffer body = {0};
    gw_session_write(session, &body);
    gw_answer_json(request, status, &body);
}

static void write_sessions(gw_session *const *sessions, size_t count, kp_buffer *out)
{
    kp_buffer_add_text(out, "\"sessions\":[");
    for (size_t i = 0; i < count; i++) {
        kp_buffer_add_text(out, i ? "," : "");
        gw_session_write(sessions[i], out);
    }
    kp_buffer_add_text(out, "]");
}

/* A client that has gone never learns their ids, so nobody would ever delete them. */
static bool discard_unclaimed(gw_request *request, gw_session *const *sessions, size_t count)
{
    if (!gw_request_is_gone(request))
        return false;
    for (size_t i = 0; i < count; i++)
        gw_session_delete(sessions[i], gw_request_caller(request), NULL, NULL);
    gw_answer_fail(request, 499, "client_gone", "The client did not wait for the session.");
    return true;
}

static void created(void *request, gw_session *session, const gw_error *error)
{
    if (error) {
        gw_answer_error(request, error);
    } else if (!discard_unclaimed(request, &session, 1)) {
        kp_buffer_auto location = {0};
        kp_buffer_format(&location, "%s/v1/sessions/%s", gw_request_base_path(request),
                         gw_session_facts_of(session)->id);
        gw_request_add_header(request, "Location", kp_buffer_span(&location).data);
        answer_session(request, 201, session);
    }
}

static void create(gw_request *request)
{
    gw_error error;
    kp_span body;
    if (gw_request_json(request, &body, &error))
        gw_session_create(gw_request_gateway(request), gw_request_caller(request), body, false,
                          created, request);
    else
        gw_answer_error(request, &error);
}

/* A place in the list: a session's time of creation, in fixed width, and its id. So places sort as
 * text, and one still means the same after its session is deleted. */
#define PLACE_DIGITS 16
#define PLACE_SIZE (PLACE_DIGITS + KP_UUID_SIZE)

static void write_place(const gw_session *session, char out[PLACE_SIZE])
{
    const gw_session_facts *facts = gw_session_facts_of(session);
    snprintf(out, PLACE_SIZE, "%0*llx%s", PLACE_DIGITS, (unsigned long long)facts->created_unix_us,
             facts->id);
}

static int compare_places(const void *left, const void *right)
{
    const gw_session_facts *a = gw_session_facts_of(*(gw_session *const *)left);
    const gw_session_facts *b = gw_session_facts_of(*(gw_session *const *)right);
    if (a->created_unix_us != b->created_unix_us)
        return a->created_unix_us < b->created_unix_us ? -1 : 1;
    return strcmp(a->id, b->id);
}

static void write_page(gw_request *request, const char *after, size_t limit, kp_buffer *out)
{
    gw_gateway *gateway = gw_request_gateway(request);
    const gw_caller *caller = gw_request_caller(request);
    size_t count = 0, capacity = MAX_PAGE;
    gw_session **found = gw_alloc(capacity * sizeof *found);
    char place[PLACE_SIZE];
    for (gw_session *session = NULL; (session = gw_session_next(gateway, caller, session));) {
        write_place(session, place);
        if (after && strcmp(place, after) <= 0)
            continue;
        if (count == capacity)
            found = gw_must(reallocarray((void *)found, capacity *= 2, sizeof *found));
        found[count++] = session;
    }
    qsort((void *)found, count, sizeof *found, compare_places);
    kp_buffer_add_text(out, "{");
    write_sessions(found, count < limit ? count : limit, out);
    if (count > limit) {
        write_place(found[limit - 1], place);
        kp_buffer_format(out, ",\"next\":\"%s\"}", place);
    } else {
        kp_buffer_add_text(out, ",\"next\":null}");
    }
    free((void *)found);
}

static bool check_place(const char *place, gw_error *error)
{
    return !place ||
           (strlen(place) == PLACE_SIZE - 1 && !place[strspn(place, "0123456789abcdef-")]) ||
           gw_fail(error, 400, "invalid_request", "?after= takes the \"next\" of an earlier page.");
}

static void list(gw_request *request)
{
    gw_error error;
    int64_t limit = MAX_PAGE;
    const char *after = gw_request_query(request, "after");
    if (!gw_request_query_check(request, (const char *const[]){"limit", "after", NULL}, &error) ||
        !gw_request_query_integer(request, "limit", 1, MAX_PAGE, &limit, &error) ||
        !check_place(after, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    kp_buffer body = {0};
    write_page(request, after, (size_t)limit, &body);
    gw_answer_json(request, 200, &body);
}

static void show(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        answer_session(request, 200, session);
}

static void delete_session(gw_request *request)
{
    gw_session *session = gw_request_session(request);
    if (session)
        gw_session_delete(session, gw_request_caller(request), gw_answer_done, request);
}

/* A gw_done whose context is the request. */
static void changed(void *request, const gw_error *error)
{
    if (error)
        gw_answer_error(request, error);
    else
        show(request);
}

static void change(gw_request *request,
                   void (*operation)(gw_session *, const gw_caller *, gw_done *, void *))
{
    gw_session *session = gw_request_session(request);
    if (session && gw_request_fields(request, (const gw_field[]){{0}}))
        operation(session, gw_request_caller(request), changed, request);
}

static void interrupt(gw_request *request)
{
    change(request, gw_session_interrupt);
}

static void restart(gw_request *request)
{
    change(request, gw_session_restart);
}

static void pause_session(gw_request *request)
{
    change(request, gw_session_pause);
}

static void resume(gw_request *request)
{
    change(request, gw_session_resume);
}

static void hibernate(gw_request *request)
{
    change(request, gw_session_hibernate);
}

static void roll_back(gw_request *request)
{
    kp_span value;
    const gw_field fields[] = {{"snapshot", KP_JSON_STRING, &value, true}, {0}};
    gw_session *session = gw_request_session(request);
    if (!session || !gw_request_fields(request, fields))
        return;
    gw_error error;
    char snapshot[MAX_SNAPSHOT_NAME_SIZE];
    if (gw_field_text(value, "snapshot", snapshot, sizeof snapshot, &error))
        gw_session_rollback(session, gw_request_caller(request), snapshot, changed, request);
    else
        gw_answer_error(request, &error);
}

static void forked(void *request, gw_session *const *copies, size_t count, const gw_error *error)
{
    if (error) {
        gw_answer_error(request, error);
    } else if (!discard_unclaimed(request, copies, count)) {
        kp_buffer body = {0};
        kp_buffer_add_text(&body, "{");
        write_sessions(copies, count, &body);
        kp_buffer_add_text(&body, "}");
        gw_answer_json(request, 201, &body);
    }
}

static void fork_session(gw_request *request)
{
    kp_span value;
    const gw_field fields[] = {{"count", KP_JSON_NUMBER, &value, false}, {0}};
    gw_session *session = gw_request_session(request);
    if (!session || !gw_request_fields(request, fields))
        return;
    gw_error error;
    int64_t count = 1;
    if (gw_field_integer(value, "count", 1, GW_MAX_FORKS, &count, &error))
        gw_session_fork(session, gw_request_caller(request), (size_t)count, forked, request);
    else
        gw_answer_error(request, &error);
}

const gw_route gw_v1_session_routes[] = {
    {"POST", "/v1/sessions", create, 0, NULL},
    {"GET", "/v1/sessions", list, 0, NULL},
    {"GET", "/v1/sessions/{id}", show, 0, NULL},
    {"DELETE", "/v1/sessions/{id}", delete_session, 0, NULL},
    {"POST", "/v1/sessions/{id}/interrupt", interrupt, 0, NULL},
    {"POST", "/v1/sessions/{id}/restart", restart, 0, NULL},
    {"POST", "/v1/sessions/{id}/pause", pause_session, 0, NULL},
    {"POST", "/v1/sessions/{id}/resume", resume, 0, NULL},
    {"POST", "/v1/sessions/{id}/hibernate", hibernate, 0, NULL},
    {"POST", "/v1/sessions/{id}/rollback", roll_back, 0, NULL},
    {"POST", "/v1/sessions/{id}/fork", fork_session, 0, NULL},
    {0},
};
