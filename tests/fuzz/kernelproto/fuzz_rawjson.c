/* jansson is the second opinion, wherever its own limits let it have one. */
#include <jansson.h>

#include "kernelproto/text.h"
#include "tests/fuzz/kernelproto/require.h"

static void compare_with_jansson(kp_span text, bool strict)
{
    json_error_t error;
    json_auto_t *theirs =
        json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!theirs) {
        enum json_error_code code = json_error_code(&error);
        assert(!strict || code == json_error_numeric_overflow ||
               code == json_error_stack_overflow || code == json_error_null_byte_in_key);
        return;
    }
    /* jansson skips a NUL that follows a number or a word. */
    if (memchr(text.data, '\0', text.size))
        return;
    assert(strict);
    kp_buffer_auto ours = {0};
    if (kp_json_read_string(&ours, kp_json_trim(text)))
        require_equal(kp_buffer_span(&ours),
                      (kp_span){json_string_value(theirs), json_string_length(theirs)});
    const char *name;
    json_t *value;
    json_object_foreach (theirs, name, value) {
        kp_span found = kp_json_get(kp_json_trim(text), name);
        json_auto_t *same =
            json_loadb(found.data, found.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert(json_equal(value, same));
    }
}

/* These promise no more than to stay in bounds on bytes that are no JSON. */
static void read_blindly(kp_span text)
{
    kp_buffer_auto out = {0};
    char name[8];
    kp_span value;
    for (size_t cursor = 0; kp_json_next(text, &cursor, NULL, &value);) {
        kp_json_get(value, "a");
        kp_json_is(value, "é");
        kp_json_read_name(value, name, sizeof name);
        kp_json_read_integer(value, &(int64_t){0});
        kp_json_read_string(&out, value);
    }
    assert(kp_text_is_utf8(kp_buffer_span(&out)));
    assert(kp_json_fault(text) <= text.size);
    kp_json_head(text, text.size / 2);
    kp_text_tail(text, text.size / 2);
    kp_text_strip_escapes(&out, text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span text = {(const char *)data, size};
    kp_buffer_auto repaired = {0}, ascii = {0}, string = {0};
    bool strict = false;
    kp_status status = kp_json_check(text, &strict);
    assert(kp_json_repair(&repaired, text) == status);
    if (!status) {
        require_strict(kp_buffer_span(&repaired));
        kp_json_write_ascii(&ascii, kp_buffer_span(&repaired));
        require_strict(kp_buffer_span(&ascii));
    }
    if (strict)
        require_equal(kp_buffer_span(&repaired), kp_json_trim(text));
    kp_json_write_string(&string, text);
    require_strict(kp_buffer_span(&string));
    compare_with_jansson(text, strict);
    read_blindly(text);
    return 0;
}
