/* Decoding and writing JSON strings. */
#include "kernelproto/rawjson.h"
#include "kernelproto/scan.h"

/* Text passes through the stack in chunks, so that an escape costs no append of its own. */
#define CHUNK_BYTES 4096

static bool is_string(kp_span value)
{
    return value.size >= 2 && value.data[0] == '"' && value.data[value.size - 1] == '"';
}

kp_span kp_json_inside(kp_span value)
{
    return is_string(value) ? (kp_span){value.data + 1, value.size - 2} : KP_SPAN("");
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Returns the bytes written, which is zero if the character does not fit. */
static inline size_t put_utf8(uint32_t code, char *out, size_t room)
{
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    if (size > room)
        return 0;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3F));
    out[0] = (char)(leads[size] | code);
    return size;
}

size_t kp_json_decode(kp_span *inside, char *out, size_t room)
{
    kp_span text = *inside;
    size_t at = 0, size = 0;
    while (at < text.size && size < room && text.data[at] != '"') {
        if (kp_is_plain(text.data[at])) {
            size_t run = kp_scan_plain(text.data + at, smaller(text.size - at, room - size));
            memcpy(out + size, text.data + at, run);
            at += run;
            size += run;
            continue;
        }
        kp_char next = kp_scan_char(text.data + at, text.size - at);
        size_t written = put_utf8(next.code, out + size, room - size);
        if (!written)
            break;
        at += next.size;
        size += written;
    }
    *inside = kp_span_slice(text, at, text.size);
    return size;
}

kp_span kp_json_head(kp_span inside, size_t size)
{
    size_t at = 0, end = smaller(size, inside.size);
    while (at < end && inside.data[at] != '"') {
        size_t step = kp_is_plain(inside.data[at])
                          ? kp_scan_plain(inside.data + at, end - at)
                          : kp_scan_char(inside.data + at, inside.size - at).size;
        if (step > end - at)
            break;
        at += step;
    }
    return kp_span_slice(inside, 0, at);
}

bool kp_json_is(kp_span value, const char *text)
{
    if (!is_string(value))
        return false;
    for (size_t at = 1, end = value.size - 1; at < end;) {
        if (kp_is_plain(value.data[at])) {
            if (value.data[at++] != *text++)
                return false;
            continue;
        }
        kp_char next = kp_scan_char(value.data + at, end - at);
        char bytes[4];
        size_t size = put_utf8(next.code, bytes, sizeof bytes);
        if (!next.code || strncmp(text, bytes, size) != 0)
            return false;
        at += next.size;
        text += size;
    }
    return !*text;
}

bool kp_json_read_string(kp_buffer *out, kp_span value)
{
    if (!is_string(value))
        return false;
    kp_span rest = kp_json_inside(value);
    char chunk[CHUNK_BYTES];
    size_t size;
    do {
        size = kp_json_decode(&rest, chunk, sizeof chunk);
        kp_buffer_add(out, (kp_span){chunk, size});
    } while (size && rest.size && !out->status);
    return true;
}

bool kp_json_read_name(kp_span value, char *out, size_t size)
{
    kp_span rest = kp_json_inside(value);
    size_t length = kp_json_decode(&rest, out, size - 1);
    bool valid = is_string(value) && !rest.size && !memchr(out, '\0', length);
    out[valid ? length : 0] = '\0';
    return valid;
}

static size_t put_unit(uint32_t unit, char *out)
{
    out[0] = '\\';
    out[1] = 'u';
    for (unsigned i = 0; i < 4; i++)
        out[2 + i] = "0123456789abcdef"[unit >> (12 - 4 * i) & 0xF];
    return 6;
}

/* Writes at most KP_MAX_ESCAPE_BYTES. */
static size_t put_escape(uint32_t code, char *out)
{
    static const char letters[128] = {
        ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
        ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't',
    };
    if (code < sizeof letters && letters[code]) {
        out[0] = '\\';
        out[1] = letters[code];
        return 2;
    }
    if (code < 0x10000)
        return put_unit(code, out);
    code -= 0x10000;
    return put_unit(0xD800 + (code >> 10), out) + put_unit(0xDC00 + (code & 0x3FF), out + 6);
}

void kp_json_write_string(kp_buffer *out, kp_span text)
{
    /* The slack takes one escape past a chunk that is not yet full, and the closing quote. */
    char chunk[CHUNK_BYTES + KP_MAX_ESCAPE_BYTES];
    size_t size = 0;
    chunk[size++] = '"';
    for (size_t at = 0; at < text.size && !out->status;) {
        if (size >= CHUNK_BYTES) {
            kp_buffer_add(out, (kp_span){chunk, size});
            size = 0;
        }
        if (kp_is_plain(text.data[at])) {
            size_t run = kp_scan_plain(text.data + at, smaller(text.size - at, CHUNK_BYTES - size));
            memcpy(chunk + size, text.data + at, run);
            at += run;
            size += run;
            continue;
        }
        kp_char next = kp_scan_utf8(text.data + at, text.size - at);
        size += next.code < 0x80 ? put_escape(next.code, chunk + size)
                                 : put_utf8(next.code, chunk + size, 4);
        at += next.size;
    }
    chunk[size++] = '"';
    kp_buffer_add(out, (kp_span){chunk, size});
}

static size_t line_size(kp_span text)
{
    size_t at = 0;
    for (kp_lanes lanes; text.size - at >= sizeof lanes; at += sizeof lanes) {
        memcpy(&lanes, text.data + at, sizeof lanes);
        if (kp_first_lane((lanes == '\n') | (lanes == '\r')) < sizeof lanes)
            break;
    }
    while (at < text.size && text.data[at] != '\n' && text.data[at] != '\r')
        at++;
    return at;
}

/* In strict JSON a line break is always whitespace between tokens, and never needed. */
void kp_json_write_line(kp_buffer *out, kp_span json)
{
    do {
        size_t size = line_size(json);
        kp_buffer_add(out, kp_span_slice(json, 0, size));
        json = kp_span_slice(json, size + 1, json.size);
    } while (json.size);
}

/* In strict JSON a byte past ASCII is always inside a string, where an escape may replace it. */
void kp_json_write_ascii(kp_buffer *out, kp_span json)
{
    while (json.size) {
        size_t size = kp_scan_ascii(json.data, json.size);
        if (size) {
            kp_json_write_line(out, (kp_span){json.data, size});
        } else {
            char escape[KP_MAX_ESCAPE_BYTES];
            kp_char next = kp_scan_utf8(json.data, json.size);
            kp_buffer_add(out, (kp_span){escape, put_escape(next.code, escape)});
            size = next.size;
        }
        json = kp_span_slice(json, size, json.size);
    }
}
