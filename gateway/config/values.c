/* The types of values that need no file system. */
#include <ctype.h>
#include <math.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"
#include "kernelproto/text.h"

#define MAX_TOKEN_BYTES 512
#define DIGITS "0123456789"
#define WORD DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define SEPARATORS ", \t\n"

static bool has_only(const char *text, const char *allowed)
{
    return *text && !text[strspn(text, allowed)];
}

bool gw_config_name_is_valid(const char *name)
{
    return isalnum((unsigned char)*name) && has_only(name, WORD ".-") &&
           strlen(name) < GW_NAME_SIZE;
}

void gw_value_release_text(void *field)
{
    char **text = field;
    if (*text)
        sodium_memzero(*text, strlen(*text));
    gw_free_text(text);
}

void gw_value_release_json(void *field)
{
    json_t **json = field;
    json_decref(*json);
    *json = NULL;
}

static bool replace_text(void *field, const char *text)
{
    gw_value_release_text(field);
    *(char **)field = gw_copy_text(text);
    return true;
}

/* Plain decimals only: strtod alone would also take signs, exponents, hexadecimal and NaN. */
static double read_decimal(const char *text, const char **rest)
{
    char *end;
    double number = strtod(text, &end);
    *rest = end;
    return end > text && end == text + strspn(text, DIGITS ".") ? number : NAN;
}

static bool in_range(const gw_value *value, double number)
{
    return number >= value->setting->least && number <= value->setting->most;
}

static bool read_integer(const gw_value *value, void *field, gw_error *error)
{
    double number = has_only(value->text, DIGITS) ? strtod(value->text, NULL) : NAN;
    if (!in_range(value, number))
        return gw_config_fail(error, "must be a whole number from %.0f to %.0f, not \"%.100s\"",
                              value->setting->least, value->setting->most, value->text);
    *(int64_t *)field = (int64_t)number;
    return true;
}

static bool read_number(const gw_value *value, void *field, gw_error *error)
{
    const char *rest;
    double number = read_decimal(value->text, &rest);
    if (*rest || !in_range(value, number))
        return gw_config_fail(error, "must be a number from %.10g to %.10g, not \"%.100s\"",
                              value->setting->least, value->setting->most, value->text);
    *(double *)field = number;
    return true;
}

static bool read_seconds(const gw_value *value, void *field, gw_error *error)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    const char *unit;
    double number = read_decimal(value->text, &unit);
    double seconds = strcasecmp(value->text, "never") ? NAN : 0;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (!strcmp(unit + strspn(unit, " "), units[i].name))
            seconds = number * units[i].seconds;
    if (!in_range(value, seconds))
        return gw_config_fail(error,
                              "must be a time from %.10g to %.10g seconds, written as 90, 0.5s, "
                              "15m, 12h or 7d, not \"%.100s\"",
                              value->setting->least, value->setting->most, value->text);
    *(double *)field = seconds;
    return true;
}

static int index_of(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (!strcasecmp(words[i], text))
            return i;
    return -1;
}

static bool read_switch(const gw_value *value, void *field, gw_error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    int index = index_of(words, value->text);
    if (index < 0)
        return gw_config_fail(error, "must be yes or no, not \"%.100s\"", value->text);
    *(bool *)field = index % 2;
    return true;
}

static bool read_log_level(const gw_value *value, void *field, gw_error *error)
{
    static const char *const words[] = {[GW_LOG_DEBUG] = "debug",
                                        [GW_LOG_INFO] = "info",
                                        [GW_LOG_WARNING] = "warning",
                                        [GW_LOG_ERROR] = "error",
                                        NULL};
    int index = index_of(words, value->text);
    if (index < 0)
        return gw_config_fail(error, "must be debug, info, warning or error, not \"%.100s\"",
                              value->text);
    *(gw_log_level *)field = (gw_log_level)index;
    return true;
}

static bool check_utf8(const char *text, gw_error *error)
{
    return kp_text_is_utf8(kp_span_of(text)) ||
           gw_config_fail(error, "is not valid UTF-8; save or type it in that encoding");
}

static bool read_text(const gw_value *value, void *field, gw_error *error)
{
    if (!*value->text)
        return gw_config_fail(error, "is empty; give it a value or leave it out");
    return check_utf8(value->text, error) && replace_text(field, value->text);
}

static bool read_name(const gw_value *value, void *field, gw_error *error)
{
    /* An image may be named by its id, which is one byte longer than any name. */
    if (!isalnum((unsigned char)*value->text) || !has_only(value->text, WORD ".-") ||
        strlen(value->text) > GW_NAME_SIZE)
        return gw_config_fail(error,
                              "must be a name of up to %d letters, digits, dots, dashes and "
                              "underscores, not \"%.100s\"",
                              GW_NAME_SIZE, value->text);
    return replace_text(field, value->text);
}

static bool read_address(const gw_value *value, void *field, gw_error *error)
{
    const char *text = value->text, *colon = strrchr(text, ':');
    size_t host = *text == '[' ? strspn(text + 1, WORD ".:%-") + 2 : strspn(text, WORD ".-");
    if (!colon || colon == text || colon != text + host || (*text == '[' && colon[-1] != ']') ||
        !has_only(colon + 1, DIGITS) || strtod(colon + 1, NULL) > UINT16_MAX)
        return gw_config_fail(
            error, "must be HOST:PORT, such as 127.0.0.1:8888 or [::1]:8888, not \"%.100s\"", text);
    return replace_text(field, text);
}

static bool read_token(const gw_value *value, void *field, gw_error *error)
{
    size_t length = 0;
    while (value->text[length] > ' ' && value->text[length] <= '~')
        length++;
    if (!length || length > MAX_TOKEN_BYTES || value->text[length])
        return gw_config_fail(error, "must hold 1 to %d ASCII characters and no space",
                              MAX_TOKEN_BYTES);
    return replace_text(field, value->text);
}

static bool read_list(const gw_value *value, void *field, gw_error *error)
{
    json_t **list = field;
    if (!check_utf8(value->text, error))
        return false;
    if (!*list)
        *list = gw_must(json_array());
    for (const char *item = value->text; *(item += strspn(item, SEPARATORS));) {
        size_t length = strcspn(item, SEPARATORS);
        json_array_append_new(*list, gw_must(json_stringn(item, length)));
        item += length;
    }
    return true;
}

static bool read_modules(const gw_value *value, void *field, gw_error *error)
{
    json_auto_t *modules = NULL;
    if (!read_list(value, &modules, error))
        return false;
    kp_buffer_auto joined = {0};
    const json_t *module;
    size_t i;
    json_array_foreach (modules, i, module) {
        const char *name = json_string_value(module);
        if (!has_only(name, WORD "."))
            return gw_config_fail(
                error, "takes modules as `import` names them, such as sklearn, not \"%.100s\"",
                name);
        kp_buffer_format(&joined, "%s%s", i ? "," : "", name);
    }
    return replace_text(field, kp_buffer_span(&joined).data);
}

static bool read_variable(const gw_value *value, void *field, gw_error *error)
{
    if (!has_only(value->member, WORD ".-"))
        return gw_config_fail(error, "needs a variable's name after the dot, as in env.TZ");
    if (!check_utf8(value->text, error))
        return false;
    json_object_set_new(*(json_t **)field, value->member, gw_must(json_string(value->text)));
    return true;
}

static bool read_code(const gw_value *value, void *field, gw_error *error)
{
    if (!check_utf8(value->text, error))
        return false;
    if (*value->text)
        json_array_append_new(*(json_t **)field, gw_must(json_string(value->text)));
    return true;
}

const gw_value_type gw_integer_value = {"N", 0, read_integer, NULL};
const gw_value_type gw_number_value = {"N", 0, read_number, NULL};
const gw_value_type gw_seconds_value = {"TIME", 0, read_seconds, NULL};
const gw_value_type gw_switch_value = {NULL, 0, read_switch, NULL};
const gw_value_type gw_log_level_value = {"LEVEL", 0, read_log_level, NULL};
const gw_value_type gw_text_value = {"TEXT", GW_VALUE_FREE_TEXT, read_text, gw_value_release_text};
const gw_value_type gw_name_value = {"NAME", 0, read_name, gw_value_release_text};
const gw_value_type gw_address_value = {"HOST:PORT", 0, read_address, gw_value_release_text};
const gw_value_type gw_token_value = {"TOKEN", GW_VALUE_SECRET, read_token, gw_value_release_text};
const gw_value_type gw_modules_value = {"LIST", GW_VALUE_LINES, read_modules,
                                        gw_value_release_text};
const gw_value_type gw_list_value = {"LIST", GW_VALUE_LIST | GW_VALUE_LINES, read_list,
                                     gw_value_release_json};
const gw_value_type gw_variable_value = {"TEXT", GW_VALUE_FREE_TEXT, read_variable,
                                         gw_value_release_json};
const gw_value_type gw_code_value = {"CODE", GW_VALUE_LIST | GW_VALUE_LINES | GW_VALUE_VERBATIM,
                                     read_code, gw_value_release_json};
