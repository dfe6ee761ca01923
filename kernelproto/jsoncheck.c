/* Validation and repair of JSON (RFC 8259, and the three constants that Python adds). */
#include "kernelproto/rawjson.h"
#include "kernelproto/scan.h"

typedef struct {
    const char *at, *end;
    const char *copied; /* The text before this is in `out`. */
    kp_buffer *out;     /* NULL when only checking. */
    bool strict;
} checker;

static size_t left(const checker *check)
{
    return (size_t)(check->end - check->at);
}

static void replace(checker *check, size_t size, kp_span with)
{
    if (check->out) {
        kp_buffer_add(check->out, (kp_span){check->copied, (size_t)(check->at - check->copied)});
        kp_buffer_add(check->out, with);
    }
    check->at += size;
    check->copied = check->at;
    check->strict = false;
}

static bool accept(checker *check, char byte)
{
    if (!left(check) || *check->at != byte)
        return false;
    check->at++;
    return true;
}

static void skip_space(checker *check)
{
    while (left(check) && kp_is_json_space(*check->at))
        check->at++;
}

static bool accept_token(checker *check, char byte)
{
    skip_space(check);
    return accept(check, byte);
}

/* Reads what follows the opening quote. */
static bool check_string(checker *check)
{
    const char *at = check->at, *end = check->end;
    while (at < end) {
        if (kp_is_plain(*at)) {
            at += kp_scan_plain(at, (size_t)(end - at));
            continue;
        }
        if (*at == '"') {
            check->at = at + 1;
            return true;
        }
        kp_char next = kp_scan_char(at, (size_t)(end - at));
        if ((unsigned char)*at < ' ' || next.kind == KP_CHAR_BAD_ESCAPE)
            break;
        if (next.kind != KP_CHAR_VALID) {
            check->at = at;
            replace(check, next.size, KP_SPAN(KP_REPLACEMENT_UTF8));
        }
        at += next.size;
    }
    check->at = at;
    return false;
}

static bool accept_digits(checker *check)
{
    const char *start = check->at;
    while (left(check) && *check->at >= '0' && *check->at <= '9')
        check->at++;
    return check->at != start;
}

static bool check_number(checker *check)
{
    accept(check, '-');
    if (!accept(check, '0') && !accept_digits(check))
        return false;
    if (accept(check, '.') && !accept_digits(check))
        return false;
    if (!accept(check, 'e') && !accept(check, 'E'))
        return true;
    if (!accept(check, '+'))
        accept(check, '-');
    return accept_digits(check);
}

static bool check_word(checker *check, kp_span word, bool is_json)
{
    if (left(check) < word.size || memcmp(check->at, word.data, word.size) != 0)
        return false;
    if (is_json)
        check->at += word.size;
    else
        replace(check, word.size, KP_SPAN("null"));
    return true;
}

static bool check_scalar(checker *check)
{
    switch (left(check) ? *check->at : '\0') {
    case '"':
        check->at++;
        return check_string(check);
    case 't':
        return check_word(check, KP_SPAN("true"), true);
    case 'f':
        return check_word(check, KP_SPAN("false"), true);
    case 'n':
        return check_word(check, KP_SPAN("null"), true);
    case 'N':
        return check_word(check, KP_SPAN("NaN"), false);
    case 'I':
        return check_word(check, KP_SPAN("Infinity"), false);
    case '-':
        return check_word(check, KP_SPAN("-Infinity"), false) || check_number(check);
    default:
        return check_number(check);
    }
}

static bool check_name(checker *check)
{
    return accept_token(check, '"') && check_string(check) && accept_token(check, ':');
}

static kp_status check_value(checker *check)
{
    char closers[KP_JSON_MAX_DEPTH];
    size_t depth = 0;
    for (;;) {
        if (depth && closers[depth - 1] == '}' && !check_name(check))
            return KP_BAD_JSON;
        bool object = accept_token(check, '{');
        if (object || accept(check, '[')) {
            if (depth == KP_JSON_MAX_DEPTH)
                return KP_TOO_LARGE;
            closers[depth] = object ? '}' : ']';
            if (!accept_token(check, closers[depth])) {
                depth++;
                continue;
            }
        } else if (!check_scalar(check)) {
            return KP_BAD_JSON;
        }
        while (depth && accept_token(check, closers[depth - 1]))
            depth--;
        if (!depth)
            return left(check) ? KP_BAD_JSON : KP_OK;
        if (!accept(check, ','))
            return KP_BAD_JSON;
    }
}

static checker checker_for(kp_span text, kp_buffer *out)
{
    text = kp_json_trim(text);
    return (checker){text.data, text.data + text.size, text.data, out, true};
}

kp_status kp_json_check(kp_span text, bool *strict)
{
    checker check = checker_for(text, NULL);
    kp_status status = check_value(&check);
    if (!status)
        *strict = check.strict;
    return status;
}

size_t kp_json_fault(kp_span text)
{
    checker check = checker_for(text, NULL);
    (void)check_value(&check); /* Only the place is asked for. */
    return text.size ? (size_t)(check.at - text.data) : 0;
}

kp_status kp_json_repair(kp_buffer *out, kp_span text)
{
    size_t before = out->size;
    checker check = checker_for(text, out);
    kp_status status = check_value(&check);
    if (!status) {
        kp_buffer_add(out, (kp_span){check.copied, (size_t)(check.end - check.copied)});
        status = out->status;
    }
    if (status)
        kp_buffer_truncate(out, before);
    return status;
}
