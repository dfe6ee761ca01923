#include "gateway/doors/v1/script.h"

#include <string.h>

#include "gateway/base/fields.h"
#include "gateway/doors/v1/notebook_run.h"
#include "notebooks/kernel.h"

static bool runs_python(gw_gateway *gateway, const gw_session *session)
{
    kp_buffer_auto offers = {0};
    nb_kernel kernel;
    gw_notebook_write_offers(gateway, GW_SELF, &offers);
    return nb_kernel_find(kp_buffer_span(&offers), gw_session_facts_of(session)->template_name,
                          &kernel) &&
           !strcasecmp(kernel.language, "python");
}

bool gw_script_write_directions(gw_gateway *gateway, const gw_session *session, kp_span script,
                                kp_buffer *out, gw_error *error)
{
    if (!script.size)
        return true;
    kp_span argv, final, word;
    const gw_field fields[] = {
        {"argv", KP_JSON_ARRAY, &argv, true}, {"final", KP_JSON_BOOLEAN, &final, false}, {0}};
    if (!gw_fields_read(script, "\"script\"", fields, error))
        return false;
    size_t count = 0;
    bool strings = true;
    for (size_t cursor = 0; kp_json_next(argv, &cursor, NULL, &word); count++)
        strings &= kp_json_type_of(word) == KP_JSON_STRING;
    if (!count || !strings)
        return gw_fail(error, 400, "invalid_request",
                       "\"argv\" must be an array of strings, with the script's name first.");
    if (count > 1 && !runs_python(gateway, session))
        return gw_fail(error, 400, "invalid_request", "Only a Python script can take arguments.");
    kp_buffer_add_text(out, "{\"python_exit\":true,\"widget_text\":true,\"script\":");
    kp_json_write_line(out, script);
    kp_buffer_add_text(out, "}");
    return !out->status || gw_fail(error, 413, "too_large", "\"script\" is too large.");
}
