#include "gateway/client/cli/source.h"

#include <ctype.h>
#include <iconv.h>
#include <regex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/client/cli/input.h"
#include "gateway/config/textfile.h"
#include "kernelproto/text.h"

#define NAME_SIZE 64

static bool matches(const char *expression, const char *text, regmatch_t found[2])
{
    regex_t pattern;
    if (regcomp(&pattern, expression, REG_EXTENDED) != 0)
        abort();
    bool matched = regexec(&pattern, text, 2, found, 0) == 0;
    regfree(&pattern);
    return matched;
}

/* In lower case and with hyphens. It stands in a comment among the first two lines, before any
 * code. False if the text declares none. */
static bool find_declaration(const char *text, char name[NAME_SIZE])
{
    regmatch_t comments[2], found[2];
    if (!matches("^([ \t\f]*(#[^\n]*)?\n){1,2}", text, comments) ||
        !matches("coding[:=][ \t]*([-_.a-zA-Z0-9]+)", text, found) ||
        found[0].rm_eo > comments[0].rm_eo)
        return false;
    snprintf(name, NAME_SIZE, "%.*s", (int)(found[1].rm_eo - found[1].rm_so),
             text + found[1].rm_so);
    for (char *at = name; *at; at++)
        *at = *at == '_' ? '-' : (char)tolower(*at);
    return true;
}

/* For the names that Python knows and iconv does not. As in Python, "-unix" or such may follow. */
static const char *iconv_name(const char *name)
{
    static const char *const names[][2] = {
        {"utf-8", "UTF-8"},           {"latin-1", "LATIN1"},      {"iso-8859-1", "LATIN1"},
        {"iso-latin-1", "LATIN1"},    {"mac-roman", "MACINTOSH"}, {"macroman", "MACINTOSH"},
        {"shift-jis", "SJIS"},        {"shiftjis", "SJIS"},       {"sjis", "SJIS"},
        {"iso2022-jp", "ISO-2022-JP"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        size_t size = strlen(names[i][0]);
        if (!strncmp(name, names[i][0], size) && (!name[size] || name[size] == '-'))
            return names[i][1];
    }
    return name;
}

/* iconv reads Shift JIS's backslash and tilde as a yen sign and an overline. Python does not. */
static void add_with_ascii(kp_span text, kp_buffer *out)
{
    while (text.size) {
        bool yen = kp_span_is(kp_span_slice(text, 0, 2), "\xc2\xa5");
        bool overline = kp_span_is(kp_span_slice(text, 0, 3), "\xe2\x80\xbe");
        kp_buffer_add(out, yen ? KP_SPAN("\\") : overline ? KP_SPAN("~") : (kp_span){text.data, 1});
        text = kp_span_slice(text, yen ? 2 : overline ? 3 : 1, text.size);
    }
}

static bool convert(const char *source, kp_span bytes, const char *name, kp_buffer *out,
                    gw_error *error)
{
    const char *encoding = iconv_name(name);
    kp_buffer_auto text = {.limit = 4 * bytes.size + 1};
    if (!kp_buffer_reserve(&text, 4 * bytes.size))
        return gw_fail(error, 413, "too_large", "there is no memory for %s", source);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return gw_fail(error, 400, "invalid_argument",
                       "%s declares the unknown encoding %s; save it as UTF-8", source, name);
    char *from = (char *)bytes.data, *to = text.data;
    size_t left = bytes.size, room = 4 * bytes.size;
    bool converted = iconv(converter, &from, &left, &to, &room) != (size_t)-1 &&
                     iconv(converter, NULL, NULL, &to, &room) != (size_t)-1;
    iconv_close(converter);
    if (!converted)
        return gw_fail(error, 400, "invalid_argument", "line %zu of %s is not %s, as it declares",
                       gw_input_line_at(bytes, bytes.size - left), source, name);
    kp_span decoded = {text.data, (size_t)(to - text.data)};
    if (!strcmp(encoding, "SJIS"))
        add_with_ascii(decoded, out);
    else
        kp_buffer_add(out, decoded);
    return !out->status ||
           gw_fail(error, 413, "too_large", "%s is larger than %zu bytes", source, out->limit);
}

static bool is_ascii(kp_span text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] >= 0x80 || text.data[i] == '\x1b') /* ISO 2022 escapes. */
            return false;
    return true;
}

bool gw_source_read(const char *path, kp_buffer *out, gw_error *error)
{
    const char *source = strcmp(path, "-") ? path : "standard input";
    kp_buffer_auto bytes = {0}, lines = {.limit = out->limit};
    gw_error cause;
    if (!gw_input_read(path, out->limit, &bytes, error))
        return false;
    if (bytes.size > out->limit)
        return gw_fail(error, 413, "too_large", "%s is larger than %zu bytes", source, out->limit);
    if (!gw_config_decode(kp_buffer_span(&bytes), &lines, &cause))
        return gw_fail(error, 400, "io_error", "%s %s", source, cause.message);
    kp_span text = kp_buffer_span(&lines);
    char name[NAME_SIZE];
    /* A file that starts with a declaration starts with ASCII, unless it has a byte order mark. */
    if (is_ascii(kp_span_slice(kp_buffer_span(&bytes), 0, 1)) && !is_ascii(text) &&
        find_declaration(text.data, name))
        return convert(source, text, name, out, error);
    size_t valid = kp_text_valid_size(text);
    if (valid < text.size)
        return gw_fail(error, 400, "invalid_argument",
                       "line %zu of %s is not UTF-8, and the file declares no other encoding",
                       gw_input_line_at(text, valid), source);
    kp_buffer_add(out, text);
    return true;
}
