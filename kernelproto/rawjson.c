/* Finding values in JSON. On text that is not JSON the answers mean nothing, but stay in bounds. */
#include "kernelproto/rawjson.h"

#include "kernelproto/scan.h"

static size_t skip_space(kp_span text, size_t at)
{
    while (at < text.size && kp_is_json_space(text.data[at]))
        at++;
    return at;
}

kp_span kp_json_trim(kp_span text)
{
    size_t end = text.size;
    while (end && kp_is_json_space(text.data[end - 1]))
        end--;
    return kp_span_slice(text, skip_space(text, 0), end);
}

kp_json_type kp_json_type_of(kp_span value)
{
    char first = (char)(value.size ? value.data[0] : 0);
    switch (first) {
    case '{':
        return KP_JSON_OBJECT;
    case '[':
        return KP_JSON_ARRAY;
    case '"':
        return KP_JSON_STRING;
    case 't':
    case 'f':
        return KP_JSON_BOOLEAN;
    case 'n':
        return KP_JSON_NULL;
    default:
        return first == '-' || (first >= '0' && first <= '9') ? KP_JSON_NUMBER : KP_JSON_INVALID;
    }
}

/* Each skip starts on the first byte of a value and returns its end, or zero if it has none. */

static size_t skip_string(kp_span text, size_t at)
{
    const char *quote = text.data + at, *end = text.data + text.size;
    while ((quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)))) {
        /* The quote before stops this walk, so no byte is walked over twice. */
        const char *run = quote;
        while (run[-1] == '\\')
            run--;
        if ((quote - run) % 2 == 0)
            return (size_t)(quote - text.data) + 1;
    }
    return 0;
}

static size_t skip_container(kp_span text, size_t at)
{
    for (size_t depth = 0; at < text.size;) {
        char byte = text.data[at];
        at = byte == '"' ? skip_string(text, at) : at + 1;
        if (byte == '{' || byte == '[')
            depth++;
        else if (!at || ((byte == '}' || byte == ']') && --depth == 0))
            return at;
    }
    return 0;
}

static size_t skip_value(kp_span text, size_t start)
{
    if (start >= text.size)
        return 0;
    if (text.data[start] == '"')
        return skip_string(text, start);
    if (text.data[start] == '{' || text.data[start] == '[')
        return skip_container(text, start);
    size_t at = start;
    while (at < text.size && text.data[at] != ',' && text.data[at] != '}' && text.data[at] != ']' &&
           !kp_is_json_space(text.data[at]))
        at++;
    return at > start ? at : 0;
}

static bool stands_at(kp_span text, size_t at, char byte)
{
    return at < text.size && text.data[at] == byte;
}

bool kp_json_next(kp_span container, size_t *cursor, kp_span *name, kp_span *value)
{
    bool object = stands_at(container, 0, '{');
    if (!object && !stands_at(container, 0, '['))
        return false;
    size_t at = skip_space(container, *cursor);
    if (*cursor && !stands_at(container, at, ','))
        return false;
    at = skip_space(container, at + 1);
    kp_span key = KP_SPAN("");
    if (object) {
        size_t key_end = stands_at(container, at, '"') ? skip_string(container, at) : 0;
        size_t colon = skip_space(container, key_end);
        if (!key_end || !stands_at(container, colon, ':'))
            return false;
        key = (kp_span){container.data + at, key_end - at};
        at = skip_space(container, colon + 1);
    }
    size_t end = skip_value(container, at);
    if (!end)
        return false;
    if (name)
        *name = key;
    *value = (kp_span){container.data + at, end - at};
    *cursor = end;
    return true;
}

void kp_json_pick(kp_span object, const char *const *names, size_t count, kp_span *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = KP_SPAN("");
    if (kp_json_type_of(object) != KP_JSON_OBJECT)
        return;
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(object, &cursor, &name, &value);)
        for (size_t i = 0; i < count; i++)
            if (kp_json_is(name, names[i]))
                values[i] = value;
}

kp_span kp_json_get(kp_span object, const char *name)
{
    kp_span value;
    kp_json_pick(object, &name, 1, &value);
    return value;
}

bool kp_json_is_true(kp_span value)
{
    return kp_span_is(value, "true");
}

bool kp_json_read_integer(kp_span value, int64_t *out)
{
    bool negative = stands_at(value, 0, '-');
    kp_span digits = kp_span_slice(value, negative, value.size);
    if (!digits.size || (digits.size > 1 && digits.data[0] == '0'))
        return false;
    int64_t number = 0;
    for (size_t i = 0; i < digits.size; i++) {
        int digit = digits.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, negative ? -digit : digit, &number))
            return false;
    }
    *out = number;
    return true;
}
