/* The types of values that only the HTTP listener has. */
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"

#define MAX_PEM_BYTES ((size_t)1 << 20)
#define MAX_BASE_PATH_BYTES 200
#define PATH_BYTES "/0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._~@"

static bool read_pem(const gw_value *value, void *field, gw_error *error)
{
    kp_buffer_auto text = {.limit = MAX_PEM_BYTES};
    if (!gw_value_read_file(value, &text, error))
        return false;
    if (!strstr(kp_buffer_span(&text).data, "-----BEGIN "))
        return gw_config_fail(error, "must name a file in PEM form, with a line -----BEGIN");
    gw_value_release_text(field);
    *(char **)field = text.data;
    text = (kp_buffer){0};
    return true;
}

static bool read_base_path(const gw_value *value, void *field, gw_error *error)
{
    const char *text = value->text + (*value->text == '/');
    size_t size = strlen(text);
    if (text[strspn(text, PATH_BYTES)] || size > MAX_BASE_PATH_BYTES || strstr(value->text, "//") ||
        strstr(text, ".."))
        return gw_config_fail(error, "must be a plain path such as /gateway, not \"%.100s\"",
                              value->text);
    size -= size && text[size - 1] == '/';
    kp_buffer path = {0};
    kp_buffer_format(&path, "/%.*s", (int)size, text);
    kp_buffer_truncate(&path, size ? size + 1 : 0);
    gw_value_release_text(field);
    *(char **)field = gw_must(path.data);
    return true;
}

const gw_value_type gw_pem_value = {"FILE", 0, read_pem, gw_value_release_text};
const gw_value_type gw_base_path_value = {"PATH", 0, read_base_path, gw_value_release_text};
