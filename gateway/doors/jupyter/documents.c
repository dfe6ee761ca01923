/* /api/sessions. What Jupyter calls a session is here a document: a path that is tied to a kernel.
 * A kernel's documents are a note of its session, so they last exactly as long. */
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/doors/jupyter/kernels.h"
#include "gateway/doors/jupyter/linger.h"
#include "sandbox/smallfile.h"

/* {"version": 1, "documents": {ID: {"path", "name", "type", "tenant"}}} */
#define NOTE "jupyter.documents"
#define NOTE_VERSION 1
#define MAX_DOCUMENTS 64 /* Of one kernel. */
#define MAX_TEXT_BYTES 4096

typedef struct {
    gw_session *session;
    char id[KP_UUID_SIZE];
} document;

static json_t *documents_of(const gw_session *session)
{
    json_t *note = gw_session_note(session, NOTE);
    bool readable = json_integer_value(json_object_get(note, "version")) == NOTE_VERSION;
    return readable ? json_object_get(note, "documents") : NULL;
}

static json_t *fields_of(const document *self)
{
    return json_object_get(documents_of(self->session), self->id);
}

/* NULL fields remove the document. */
static bool store(const document *self, json_t *fields, gw_error *error)
{
    json_t *old = documents_of(self->session);
    json_auto_t *documents = gw_must(old ? json_copy(old) : json_object());
    if (fields)
        json_object_set(documents, self->id, fields);
    else
        json_object_del(documents, self->id);
    if (json_object_size(documents) > MAX_DOCUMENTS)
        return gw_fail(error, 429, "too_many_documents",
                       "At most %d Jupyter sessions may share a kernel. Start another kernel.",
                       MAX_DOCUMENTS);
    json_t *note = json_pack("{s:i, s:O}", "version", NOTE_VERSION, "documents", documents);
    return gw_session_set_note(self->session, NOTE, gw_must(note), error);
}

static json_t *describe(const gw_session *session, const char *id, json_t *fields)
{
    json_t *model = gw_must(json_copy(fields));
    json_object_del(model, "tenant");
    json_object_set_new(model, "id", json_string(id));
    json_object_set_new(model, "kernel", gw_kernel_describe(session));
    if (!strcmp(sb_json_text(fields, "type"), "notebook"))
        json_object_set_new(model, "notebook",
                            json_pack("{s:s, s:s}", "path", sb_json_text(fields, "path"), "name",
                                      sb_json_text(fields, "name")));
    return model;
}

static gw_session *next_session(const gw_request *request, const gw_session *after)
{
    return gw_session_next(gw_request_gateway(request), gw_request_caller(request), after);
}

static bool find_by_id(const gw_request *request, document *out, gw_error *error)
{
    const char *id = gw_request_param(request, "id");
    for (gw_session *each = NULL; (each = next_session(request, each));) {
        if (json_object_get(documents_of(each), id)) {
            out->session = each;
            snprintf(out->id, sizeof out->id, "%s", id);
            return true;
        }
    }
    gw_fail(error, 404, "session_not_found", "Session not found: %.100s.", id);
    return false;
}

/* An administrator sees every tenant's documents, but its Untitled.ipynb is not theirs. */
static bool find_by_path(const gw_request *request, const char *path, document *out)
{
    for (gw_session *each = NULL; (each = next_session(request, each));) {
        const char *id;
        json_t *fields;
        json_object_foreach (documents_of(each), id, fields) {
            if (!strcmp(sb_json_text(fields, "path"), path) &&
                !strcmp(sb_json_text(fields, "tenant"), gw_request_caller(request)->tenant)) {
                out->session = each;
                snprintf(out->id, sizeof out->id, "%s", id);
                return true;
            }
        }
    }
    return false;
}

static kp_span member(kp_span object, const char *name)
{
    kp_span value = kp_json_get(object, name);
    return kp_json_type_of(value) == KP_JSON_NULL ? (kp_span){0} : value;
}

/* Sets those of the path, the name and the type that the body gives. */
static bool read_fields(kp_span body, json_t *fields, gw_error *error)
{
    static const char *const names[] = {"path", "name", "type"};
    /* The form of before Notebook 5, which Jupyter Server still takes. */
    kp_span notebook = member(body, "notebook");
    if (member(notebook, "path").size) {
        json_object_set_new(fields, "type", json_string("notebook"));
        body = notebook;
    }
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char text[MAX_TEXT_BYTES + 1];
        kp_span value = member(body, names[i]);
        if (!gw_field_text(value, names[i], text, sizeof text, error))
            return false;
        if (value.size)
            json_object_set_new(fields, names[i], gw_json_text(kp_span_of(text)));
    }
    return true;
}

/* The body was read before, so this cannot fail. */
static kp_span body_of(gw_request *request)
{
    kp_span body = {0};
    gw_error error;
    (void)gw_request_json(request, &body, &error);
    return body;
}

static json_t *new_fields(gw_request *request, gw_error *error)
{
    json_auto_t *fields =
        gw_must(json_pack("{s:s, s:s}", "name", "", "tenant", gw_request_caller(request)->tenant));
    if (!read_fields(body_of(request), fields, error))
        return NULL;
    if (json_object_get(fields, "path") && json_object_get(fields, "type"))
        return json_incref(fields);
    gw_fail(error, 400, "invalid_request", "Missing field in JSON data: %s",
            json_object_get(fields, "path") ? "type" : "path");
    return NULL;
}

static void answer_failure(gw_request *request, const gw_error *error)
{
    gw_error told = *error;
    if (!strcmp(error->code, GW_NO_SUCH_KERNELSPEC))
        told.status = 501;
    gw_answer_error(request, &told);
}

/* Gives `then` the kernel that the body names by id, or else a new one. */
static void with_kernel(gw_request *request, gw_kernel_started *then)
{
    kp_span kernel = member(body_of(request), "kernel");
    if (!member(kernel, "id").size) {
        gw_kernel_start(request, kernel, then);
        return;
    }
    gw_error error;
    char id[KP_MAX_NAME_BYTES + 1];
    gw_session *session = NULL;
    if (gw_field_text(member(kernel, "id"), "id", id, sizeof id, &error))
        session =
            gw_session_find(gw_request_gateway(request), gw_request_caller(request), id, &error);
    then(request, session, session ? NULL : &error);
}

/* For a kernel that with_kernel gave, and that is of no use after all. */
static void discard_if_new(gw_request *request, gw_session *session)
{
    if (!member(member(body_of(request), "kernel"), "id").size)
        gw_session_delete(session, gw_request_caller(request), NULL, NULL);
}

static void answer_created(gw_request *request, const document *self)
{
    gw_linger_await_client(gw_request_state(request), self->session);
    gw_answer_model_created(request, "/api/sessions",
                            describe(self->session, self->id, fields_of(self)));
}

static void finish_create(gw_request *request, gw_session *session, const gw_error *failure)
{
    if (failure) {
        answer_failure(request, failure);
        return;
    }
    gw_error error;
    json_auto_t *fields = new_fields(request, &error);
    document self = {.session = session};
    kp_uuid_make(self.id);
    /* Another request may have taken the path while the kernel started. */
    bool taken = find_by_path(request, sb_json_text(fields, "path"), &self);
    bool stored = !taken && store(&self, fields, &error);
    if (!stored)
        discard_if_new(request, session);
    if (taken || stored)
        answer_created(request, &self);
    else
        gw_answer_error(request, &error);
}

static void create_document(gw_request *request)
{
    kp_span body;
    if (!gw_jupyter_read_body(request, &body))
        return;
    gw_error error;
    document known;
    json_auto_t *fields = new_fields(request, &error);
    if (!fields)
        gw_answer_error(request, &error);
    else if (find_by_path(request, sb_json_text(fields, "path"), &known))
        answer_created(request, &known);
    else
        with_kernel(request, finish_create);
}

static json_t *changed_fields(gw_request *request, document *self, gw_error *error)
{
    if (!find_by_id(request, self, error))
        return NULL;
    json_auto_t *fields = gw_must(json_copy(fields_of(self)));
    return read_fields(body_of(request), fields, error) ? json_incref(fields) : NULL;
}

/* `session` is NULL if the kernel stays. As in Jupyter, one that is changed for another ends. */
static void finish_change(gw_request *request, gw_session *session, const gw_error *failure)
{
    if (failure) {
        answer_failure(request, failure);
        return;
    }
    gw_error error;
    document old = {0};
    json_auto_t *fields = changed_fields(request, &old, &error);
    document moved = old;
    moved.session = session ? session : old.session;
    if (!fields || !store(&moved, fields, &error)) {
        if (session)
            discard_if_new(request, session);
        gw_answer_error(request, &error);
        return;
    }
    if (moved.session != old.session) {
        (void)store(&old, NULL, &error); /* The note is about to go with its session. */
        gw_session_delete(old.session, gw_request_caller(request), NULL, NULL);
    }
    gw_answer_value(request, 200, describe(moved.session, moved.id, fields));
}

static void change_document(gw_request *request)
{
    kp_span body;
    if (!gw_jupyter_read_body(request, &body))
        return;
    gw_error error;
    document self;
    json_auto_t *fields = changed_fields(request, &self, &error);
    kp_span kernel = member(body, "kernel");
    if (!fields)
        gw_answer_error(request, &error);
    else if (member(kernel, "id").size || member(kernel, "name").size)
        with_kernel(request, finish_change);
    else
        finish_change(request, NULL, NULL);
}

static void list_documents(gw_request *request)
{
    json_t *models = gw_must(json_array()), *fields;
    const char *id;
    for (gw_session *each = NULL; (each = next_session(request, each));)
        json_object_foreach (documents_of(each), id, fields)
            json_array_append_new(models, describe(each, id, fields));
    gw_answer_value(request, 200, models);
}

static void get_document(gw_request *request)
{
    gw_error error;
    document self;
    if (find_by_id(request, &self, &error))
        gw_answer_value(request, 200, describe(self.session, self.id, fields_of(&self)));
    else
        gw_answer_error(request, &error);
}

static void delete_document(gw_request *request)
{
    gw_error error;
    document self;
    if (find_by_id(request, &self, &error))
        gw_session_delete(self.session, gw_request_caller(request), gw_answer_done, request);
    else
        gw_answer_error(request, &error);
}

const gw_route gw_jupyter_session_routes[] = {
    {.method = "GET", .pattern = "/api/sessions", .handle = list_documents},
    {.method = "POST", .pattern = "/api/sessions", .handle = create_document},
    {.method = "GET", .pattern = "/api/sessions/{id}", .handle = get_document},
    {.method = "PATCH", .pattern = "/api/sessions/{id}", .handle = change_document},
    {.method = "DELETE", .pattern = "/api/sessions/{id}", .handle = delete_document},
    {0},
};
