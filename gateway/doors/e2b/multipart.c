#include "gateway/doors/e2b/multipart.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define NOWHERE ((size_t)-1)

static size_t find(kp_span text, const char *wanted)
{
    const char *at = text.size ? memmem(text.data, text.size, wanted, strlen(wanted)) : NULL;
    return at ? (size_t)(at - text.data) : NOWHERE;
}

static void skip(kp_span *rest, size_t size)
{
    *rest = kp_span_slice(*rest, size, rest->size);
}

/* In any case. */
static bool take_word(kp_span *rest, const char *word)
{
    size_t size = strlen(word);
    if (rest->size < size || strncasecmp(rest->data, word, size) != 0)
        return false;
    skip(rest, size);
    return true;
}

/* Browsers and Node write a quote, CR and LF in percent form, and a backslash bare. httpx doubles
 * the backslash, and curl may put one before a quote. */
static char take_character(kp_span *rest)
{
    static const struct {
        const char *spelling;
        char meaning;
    } escapes[] = {{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\\", '\\'}, {"\\\"", '"'}};
    for (size_t i = 0; i < sizeof escapes / sizeof *escapes; i++)
        if (take_word(rest, escapes[i].spelling))
            return escapes[i].meaning;
    char plain = rest->data[0];
    skip(rest, 1);
    return plain;
}

/* False for NUL, an open quote, or a value that does not fit. With no `out` it is only skipped. */
static bool take_value(kp_span *rest, char *out, size_t room)
{
    bool quoted = take_word(rest, "\"");
    size_t size = 0;
    while (rest->size &&
           (quoted ? rest->data[0] != '"' : rest->data[0] != ';' && rest->data[0] != ' ')) {
        char next = take_character(rest);
        if (!next || (out && size + 1 == room))
            return false;
        if (out)
            out[size++] = next;
    }
    if (out)
        out[size] = 0;
    return !quoted || take_word(rest, "\"");
}

/* 1 if the header's value has the parameter, 0 if not, and -1 if it is malformed. */
static int find_parameter(kp_span value, const char *name_and_sign, char *out, size_t room)
{
    for (size_t at; (at = find(value, ";")) != NOWHERE;) {
        skip(&value, at + 1);
        while (take_word(&value, " ") || take_word(&value, "\t"))
            continue;
        if (take_word(&value, name_and_sign))
            return take_value(&value, out, room) ? 1 : -1;
        while (value.size && value.data[0] != '=' && value.data[0] != ';')
            skip(&value, 1);
        if (take_word(&value, "=") && !take_value(&value, NULL, 0))
            return -1;
    }
    return 0;
}

bool gw_multipart_begin(gw_multipart *parser, const char *content_type)
{
    kp_span type = kp_span_of(content_type);
    char boundary[GW_MAX_BOUNDARY + 1];
    if (!take_word(&type, "multipart/form-data") ||
        find_parameter(type, "boundary=", boundary, sizeof boundary) != 1 || !*boundary ||
        strpbrk(boundary, "\r\n"))
        return false;
    *parser = (gw_multipart){.state = GW_AT_START};
    snprintf(parser->delimiter, sizeof parser->delimiter, "\r\n--%s", boundary);
    return true;
}

/* `rest` starts just behind a boundary, so the first line is what remains of the boundary's own. */
static gw_part_event read_head(gw_multipart *parser, kp_span *rest)
{
    if (take_word(rest, "--")) {
        parser->state = GW_PAST_END;
        skip(rest, rest->size);
        return GW_PART_WAIT;
    }
    size_t end = find(kp_span_slice(*rest, 0, GW_MAX_PART_HEAD), "\r\n\r\n");
    if (end == NOWHERE)
        return rest->size < GW_MAX_PART_HEAD ? GW_PART_WAIT : GW_PART_BAD;
    kp_span head = kp_span_slice(*rest, 0, end + 2);
    while (take_word(&head, " ") || take_word(&head, "\t"))
        continue;
    if (!take_word(&head, "\r\n"))
        return GW_PART_BAD;
    parser->is_file = false;
    for (size_t at; (at = find(head, "\r\n")) != NOWHERE; skip(&head, at + 2)) {
        kp_span line = kp_span_slice(head, 0, at);
        if (!take_word(&line, "Content-Disposition:"))
            continue;
        int found = find_parameter(line, "filename=", parser->file_name, sizeof parser->file_name);
        if (found < 0)
            return GW_PART_BAD;
        parser->is_file = found;
    }
    if (!parser->is_file)
        parser->file_name[0] = 0;
    skip(rest, end + 4);
    parser->state = GW_IN_BODY;
    return GW_PART_BEGIN;
}

static gw_part_event read_body(gw_multipart *parser, kp_span *rest, kp_span *data)
{
    size_t size = strlen(parser->delimiter), at = find(*rest, parser->delimiter);
    if (at == 0) {
        skip(rest, size);
        parser->state = GW_IN_HEAD;
        return GW_PART_END;
    }
    if (at == NOWHERE) /* The last bytes may be the start of a delimiter. */
        at = rest->size < size ? 0 : rest->size - size + 1;
    return at && kp_span_take(rest, at, data) ? GW_PART_DATA : GW_PART_WAIT;
}

gw_part_event gw_multipart_next(gw_multipart *parser, kp_span *rest, kp_span *data)
{
    if (parser->state == GW_AT_START) { /* Only here may a boundary lack its line break. */
        const char *bare = parser->delimiter + 2;
        if (rest->size < strlen(bare))
            return GW_PART_WAIT;
        bool there = memcmp(rest->data, bare, strlen(bare)) == 0;
        skip(rest, there ? strlen(bare) : 0);
        parser->state = there ? GW_IN_HEAD : GW_IN_PREAMBLE;
    }
    while (parser->state == GW_IN_PREAMBLE)
        if (read_body(parser, rest, data) == GW_PART_WAIT)
            return GW_PART_WAIT;
    if (parser->state == GW_PAST_END) {
        skip(rest, rest->size);
        return GW_PART_WAIT;
    }
    return parser->state == GW_IN_HEAD ? read_head(parser, rest) : read_body(parser, rest, data);
}
