/* What `cellgate run` reads: the notebook, and its parameters. */
#include <string.h>

#include "gateway/client/cli/input.h"
#include "gateway/client/cli/run.h"
#include "gateway/client/cli/yaml.h"
#include "gateway/config/textfile.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"
#include "notebooks/outputs.h"
#include "notebooks/parameters.h"

nb_notebook *gw_run_read_notebook(const char *path, gw_error *error)
{
    kp_buffer_auto file = {0};
    if (!gw_input_read(path, NB_MAX_FILE_BYTES, &file, error))
        return NULL;
    nb_error cause;
    nb_notebook *notebook = nb_notebook_read(kp_buffer_span(&file), &cause);
    if (notebook)
        nb_outputs_clear(notebook);
    else
        gw_fail(error, 400, "invalid_notebook", "%s: %s", path, cause.message);
    return notebook;
}

static bool is_json(kp_span text)
{
    bool strict = false;
    return kp_json_check(text, &strict) == KP_OK && strict;
}

/* papermill's spellings are taken too. */
static void write_value(const char *text, kp_buffer *out)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (!strcmp(text, words[i][0]))
            text = words[i][1];
    kp_buffer_auto json = {0};
    int sign = *text == '-';
    kp_buffer_format(&json, "%.*s%s%s", sign, text, text[sign] == '.' ? "0" : "", text + sign);
    if (is_json(kp_buffer_span(&json)))
        kp_buffer_add(out, kp_buffer_span(&json));
    else
        kp_json_write_string(out, kp_span_of(text));
}

static void start_member(kp_buffer *members)
{
    kp_buffer_add_text(members, members->size ? "," : "");
}

static bool add_assignment(const char *option, const char *text, kp_buffer *members,
                           gw_error *error)
{
    const char *equals = strchr(text, '=');
    if (!equals || !kp_text_is_utf8(kp_span_of(text)))
        return gw_fail(error, 400, "invalid_argument",
                       "--%s takes NAME=VALUE in UTF-8, as one argument, not \"%.200s\"", option,
                       text);
    start_member(members);
    kp_json_write_string(members, (kp_span){text, (size_t)(equals - text)});
    kp_buffer_add_text(members, ":");
    if (!strcmp(option, "text"))
        kp_json_write_string(members, kp_span_of(equals + 1));
    else
        write_value(equals + 1, members);
    return true;
}

/* Much broken JSON is valid YAML with other values, so the two are not tried in turn. */
static bool is_meant_as_json(const char *path, kp_span text)
{
    const char *dot = strrchr(path, '.'), *extension = dot ? dot : "";
    if (!strcasecmp(extension, ".yaml") || !strcasecmp(extension, ".yml"))
        return false;
    return !strcasecmp(extension, ".json") || kp_json_type_of(kp_json_trim(text)) == KP_JSON_OBJECT;
}

static bool explain_json(kp_span text, gw_error *error)
{
    json_error_t fault;
    json_decref(json_loadb(text.data, text.size,
                           JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault));
    /* The check lets NaN and the infinities pass, which Python's json module writes. */
    bool strict = false;
    bool not_finite = kp_json_check(text, &strict) == KP_OK && strstr(fault.text, "invalid token");
    return gw_fail(error, 400, "invalid_argument", "line %d: %s%s", fault.line, fault.text,
                   not_finite ? "; JSON has no NaN or Infinity, so write null" : "");
}

static bool add_file(const char *path, kp_buffer *members, gw_error *error)
{
    kp_buffer_auto bytes = {0}, text = {.limit = NB_MAX_PARAMETER_BYTES};
    gw_error cause;
    if (!gw_input_read(path, 2 * NB_MAX_PARAMETER_BYTES, &bytes, error))
        return false;
    if (!gw_config_decode(kp_buffer_span(&bytes), &text, &cause))
        return gw_fail(error, 400, "invalid_argument", "%s %s", path, cause.message);
    kp_span source = kp_buffer_span(&text);
    kp_buffer_auto converted = {.limit = NB_MAX_PARAMETER_BYTES};
    if (!is_json(source) &&
        !(is_meant_as_json(path, source) ? explain_json(source, &cause)
                                         : gw_yaml_to_json(source, &converted, &cause)))
        return gw_fail(error, 400, "invalid_argument", "%s, %s", path, cause.message);
    kp_span object = kp_json_trim(converted.size ? kp_buffer_span(&converted) : source);
    if (kp_json_type_of(object) != KP_JSON_OBJECT)
        return gw_fail(error, 400, "invalid_argument",
                       "%s, line %zu: it must hold names with values, as a JSON object or a YAML "
                       "mapping such as {\"year\": 2025}",
                       path,
                       gw_input_line_at(source, (size_t)(kp_json_trim(source).data - source.data)));
    kp_span inside = kp_json_trim(kp_span_slice(object, 1, object.size - 1));
    if (inside.size)
        start_member(members);
    kp_buffer_add(members, inside);
    return true;
}

bool gw_run_write_parameters(const gw_arguments *arguments, kp_buffer *out, gw_error *error)
{
    kp_buffer_auto members = {0};
    const char *path;
    for (size_t cursor = 0; (path = gw_argument_next(arguments, "parameters", &cursor));)
        if (!add_file(path, &members, error))
            return false;
    for (size_t i = 0; i < arguments->given_count; i++) {
        const char *option = arguments->given[i].name;
        if ((!strcmp(option, "parameter") || !strcmp(option, "text")) &&
            !add_assignment(option, arguments->given[i].value, &members, error))
            return false;
    }
    kp_buffer_fail(out, members.status);
    kp_buffer_format(out, "{%s}", kp_buffer_span(&members).data);
    return true;
}
