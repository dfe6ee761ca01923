/* The files of a session's workspace. */
#include <sodium.h>
#include <string.h>

#include "gateway/doors/common/door.h"
#include "gateway/doors/common/transfer.h"
#include "gateway/net/http/stream.h"

#define DEFAULT_PAGE 1000

/* NULL once the request is answered. */
static gw_session *find_session(gw_request *request, const char *const *query_keys)
{
    gw_error error;
    gw_session *session = gw_request_session(request);
    if (!session || gw_request_query_check(request, query_keys, &error))
        return session;
    gw_answer_error(request, &error);
    return NULL;
}

static void listed(void *request, const sb_listing *listing, const gw_error *error)
{
    if (error) {
        gw_answer_error(request, error);
        return;
    }
    kp_buffer_auto body = {0};
    kp_buffer_add_text(&body, "{\"files\":[");
    for (size_t i = 0; i < listing->count; i++) {
        kp_buffer_add_text(&body, i ? "," : "");
        gw_files_describe(&listing->files[i], &body);
    }
    if (listing->more) { /* In hex, since a name need not be text. */
        const char *last = listing->files[listing->count - 1].name;
        char cursor[2 * NAME_MAX + 1];
        sodium_bin2hex(cursor, sizeof cursor, (const unsigned char *)last, strnlen(last, NAME_MAX));
        kp_buffer_format(&body, "],\"next\":\"%s\"}", cursor);
    } else {
        kp_buffer_add_text(&body, "],\"next\":null}");
    }
    gw_answer_json(request, 200, &body);
}

static void list_folder(gw_request *request, gw_session *session)
{
    gw_error error;
    int64_t limit = DEFAULT_PAGE;
    char after[NAME_MAX + 1] = "";
    const char *cursor = gw_request_query(request, "after");
    if (!gw_request_query_integer(request, "limit", 1, GW_MAX_LISTING, &limit, &error))
        gw_answer_error(request, &error);
    else if (cursor && sodium_hex2bin((unsigned char *)after, NAME_MAX, cursor, strlen(cursor),
                                      NULL, NULL, NULL) != 0)
        gw_answer_fail(request, 400, "invalid_request",
                       "\"after\" must be the \"next\" of an earlier page.");
    else
        gw_files_list(session, gw_request_caller(request), gw_request_param(request, "path"), after,
                      (size_t)limit, listed, request);
}

static void get_file(gw_request *request)
{
    gw_session *session = find_session(request, (const char *const[]){"limit", "after", NULL});
    if (session)
        gw_transfer_send(request, session, gw_request_param(request, "path"), list_folder);
}

static void answer_file(gw_request *request, const sb_file *file)
{
    kp_buffer_auto body = {0};
    gw_files_describe(file, &body);
    gw_answer_json(request, 200, &body);
}

static void folder_made(void *request, const sb_file *file, const gw_error *error)
{
    if (error)
        gw_answer_error(request, error);
    else
        answer_file(request, file);
}

static void put_file(gw_request *request)
{
    gw_session *session = find_session(request, (const char *const[]){NULL});
    if (!session)
        return;
    const char *path = gw_request_param(request, "path");
    const char *encoding = gw_request_header(request, "Content-Encoding");
    /* Ignoring either would replace the file with something that was not meant to be it. */
    if (gw_request_header(request, "Content-Range") ||
        (encoding && strcmp(encoding, "identity") != 0))
        gw_answer_fail(request, 400, "invalid_request",
                       "Send the whole file as it is, without Content-Range or Content-Encoding.");
    else if (*path && path[strlen(path) - 1] == '/' && gw_upload_size(request) == 0)
        gw_files_make_folder(session, gw_request_caller(request), path, folder_made, request);
    else
        gw_transfer_receive(request, session, path, answer_file);
}

static void delete_file(gw_request *request)
{
    gw_session *session = find_session(request, (const char *const[]){"recursive", NULL});
    if (!session)
        return;
    const char *value = gw_request_query(request, "recursive");
    bool recursive = value && (!*value || strcmp(value, "true") == 0);
    if (value && !recursive && strcmp(value, "false") != 0)
        gw_answer_fail(request, 400, "invalid_request", "\"recursive\" must be true or false.");
    else
        gw_files_remove(session, gw_request_caller(request), gw_request_param(request, "path"),
                        recursive, gw_answer_done, request);
}

#define PATTERN "/v1/sessions/{id}/files/{path...}"

const gw_route gw_v1_file_routes[] = {
    {"GET", PATTERN, get_file, 0, NULL},
    {"PUT", PATTERN, put_file, GW_ROUTE_UPLOAD, NULL},
    {"DELETE", PATTERN, delete_file, 0, NULL},
    {0},
};
