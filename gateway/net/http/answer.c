/* Answers that are whole when they are given. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

void gw_respond(gw_request *request, unsigned status, const char *type,
                struct MHD_Response *response)
{
    assert(!request->status);
    request->status = status;
    request->response = gw_must(response);
    if (!request->connection)
        return;
    if (type) {
        gw_request_add_header(request, "Content-Type", type);
        gw_request_add_header(request, "X-Content-Type-Options", "nosniff");
    }
    gw_origin_add_headers(request);
    const char *name, *value;
    for (size_t cursor = 0; gw_pairs_next(&request->answer_headers, &cursor, &name, &value);)
        /* It refuses an empty value, and the framing headers that it writes itself. */
        (void)MHD_add_response_header(response, name, value);
    if (request->stage != GW_STAGE_WHOLE)
        gw_connection_set_deadline(request->connection);
    gw_connection_resume(request->connection);
}

void gw_answer_empty(gw_request *request, unsigned status)
{
    gw_answer_bytes(request, status, NULL, &(kp_buffer){0});
}

void gw_answer_bytes(gw_request *request, unsigned status, const char *type, kp_buffer *body)
{
    if (body->status != KP_OK) {
        kp_buffer_release(body);
        gw_answer_fail(request, 500, "internal_error", "The answer is too large for the gateway.");
        return;
    }
    kp_buffer taken = *body;
    *body = (kp_buffer){.limit = taken.limit};
    gw_respond(request, status, type,
               MHD_create_response_from_buffer_with_free_callback(taken.size, taken.data, free));
    gw_exchange_release(request);
}

void gw_answer_json(gw_request *request, unsigned status, kp_buffer *body)
{
    gw_answer_bytes(request, status, "application/json", body);
}

void gw_answer_value(gw_request *request, unsigned status, json_t *value)
{
    kp_buffer body = {0};
    gw_json_write(&body, value);
    json_decref(value);
    gw_answer_json(request, status, &body);
}

void gw_error_write_member(const gw_error *error, kp_buffer *out)
{
    kp_buffer_format(out, "\"error\":{\"code\":\"%s\",\"message\":", error->code);
    kp_json_write_string(out, kp_span_of(error->message));
    kp_buffer_add_text(out, "}");
}

void gw_answer_error(gw_request *request, const gw_error *error)
{
    kp_buffer body = {0};
    unsigned status = error->status;
    if (request->http && request->door && request->door->write_error) {
        status = request->door->write_error(request, error, &body);
    } else {
        kp_buffer_add_text(&body, "{");
        gw_error_write_member(error, &body);
        kp_buffer_add_text(&body, "}");
    }
    if (body.status != KP_OK)
        kp_buffer_release(&body);
    if (error->retry_after_s) {
        char seconds[16];
        snprintf(seconds, sizeof seconds, "%u", error->retry_after_s);
        gw_request_add_header(request, "Retry-After", seconds);
    }
    if (status == 401)
        gw_request_add_header(request, "WWW-Authenticate", "Bearer");
    gw_answer_json(request, status, &body);
}

void gw_answer_fail(gw_request *request, unsigned status, const char *code, const char *format, ...)
{
    gw_error error = {.status = status, .code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    gw_answer_error(request, &error);
}

void gw_answer_done(void *request, const gw_error *error)
{
    if (error)
        gw_answer_error(request, error);
    else
        gw_answer_empty(request, 204);
}
