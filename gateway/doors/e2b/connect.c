#include "gateway/doors/e2b/connect.h"

#include <string.h>

#include "gateway/doors/e2b/envelope.h"

bool gw_connect_is_call(const gw_request *request)
{
    const char *path = gw_request_path(request);
    return path[strcspn(path + 1, "./") + 1] == '.'; /* As in /process.Process/Start. */
}

static const char *code_of(const gw_error *error)
{
    static const struct {
        unsigned status;
        const char *code;
    } codes[] = {
        {400, "invalid_argument"},   {401, "unauthenticated"},   {403, "permission_denied"},
        {404, "not_found"},          {409, "invalid_argument"},  {413, "invalid_argument"},
        {429, "resource_exhausted"}, {501, "unimplemented"},     {502, "unavailable"},
        {503, "unavailable"},        {504, "deadline_exceeded"}, {507, "out_of_range"},
    };
    if (strcmp(error->code, "session_not_found") == 0)
        return "unavailable";
    if (strcmp(error->code, "file_exists") == 0)
        return "already_exists";
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i].status == error->status)
            return codes[i].code;
    return "internal";
}

void gw_connect_write_error(const gw_error *error, kp_buffer *out)
{
    kp_buffer_format(out, "{\"code\":\"%s\",\"message\":", code_of(error));
    kp_json_write_string(out, kp_span_of(error->message));
    kp_buffer_add_text(out, "}");
}

void gw_connect_write_end(const gw_error *error, kp_buffer *out)
{
    kp_buffer_auto end = {0};
    kp_buffer_add_text(&end, error ? "{\"error\":" : "{");
    if (error)
        gw_connect_write_error(error, &end);
    kp_buffer_add_text(&end, "}");
    gw_envelope_write(out, kp_buffer_span(&end), true);
}

void gw_connect_fail(gw_request *request, const gw_error *error)
{
    if (!gw_request_header_has(request, "Content-Type", GW_CONNECT_STREAM_TYPE)) {
        gw_answer_error(request, error);
        return;
    }
    kp_buffer_auto body = {0};
    gw_connect_write_end(error, &body);
    gw_answer_bytes(request, 200, GW_CONNECT_STREAM_TYPE, &body);
}

void gw_connect_done(void *request, const gw_error *error)
{
    if (error)
        gw_connect_fail(request, error);
    else
        gw_answer_value(request, 200, json_object());
}

bool gw_connect_take(kp_span *rest, kp_buffer *out, gw_error *error)
{
    return gw_envelope_take(rest, out) ||
           gw_fail(error, 400, "invalid_request",
                   "Send Connect envelopes that each hold a JSON object, without compression.");
}
