/* Messages that get a header from us: our own, and the pieces of a long stream. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/scan.h"

void kp_uuid_make(char out[KP_UUID_SIZE])
{
    /* libsodium itself aborts when the system has no randomness. */
    if (sodium_init() < 0)
        abort();
    unsigned char bytes[16];
    randombytes_buf(bytes, sizeof bytes);
    bytes[6] = (unsigned char)((bytes[6] & 0x0F) | 0x40);
    bytes[8] = (unsigned char)((bytes[8] & 0x3F) | 0x80);
    for (size_t i = 0; i < sizeof bytes; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *out++ = '-';
        *out++ = "0123456789abcdef"[bytes[i] >> 4];
        *out++ = "0123456789abcdef"[bytes[i] & 0xF];
    }
    *out = '\0';
}

void kp_date_format(int64_t unix_us, char out[KP_DATE_SIZE])
{
    /* The years 1 to 9999, which are all that Python's datetime holds. */
    const int64_t million = 1000000, first = -62135596800 * million, end = 253402300800 * million;
    int64_t since_first_us = (unix_us < first ? first : unix_us < end ? unix_us : end - 1) - first;
    time_t seconds = (time_t)(since_first_us / million + first / million);
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    /* With the year in range, the text has a fixed length that fits. */
    (void)snprintf(out, KP_DATE_SIZE, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", utc.tm_year + 1900,
                   utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec,
                   (int)(since_first_us % million));
}

static void open_header(kp_buffer *header)
{
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    kp_buffer_add(header, KP_SPAN("{\"msg_id\":"));
    kp_json_write_string(header, kp_span_of(id));
}

kp_status kp_message_compose(const kp_draft *draft, kp_message **out)
{
    char date[KP_DATE_SIZE];
    kp_date_format(draft->unix_us, date);
    kp_buffer_auto header = {.limit = KP_MAX_HEADER_BYTES};
    open_header(&header);
    kp_buffer_add(&header, KP_SPAN(",\"msg_type\":"));
    kp_json_write_string(&header, kp_span_of(draft->type));
    kp_buffer_add(&header, KP_SPAN(",\"session\":"));
    kp_json_write_string(&header, kp_span_of(draft->session));
    kp_buffer_add(&header, KP_SPAN(",\"username\":\"cellgate\",\"date\":"));
    kp_json_write_string(&header, kp_span_of(date));
    kp_buffer_add(&header, KP_SPAN(",\"version\":\"" KP_PROTOCOL_VERSION "\"}"));
    if (header.status)
        return header.status;
    kp_parts parts = {.header = kp_buffer_span(&header),
                      .parent = draft->parent,
                      .metadata = draft->metadata,
                      .content = draft->content};
    return kp_message_new(draft->channel, &parts, out);
}

static void write_header_with_new_id(kp_span old, kp_buffer *header)
{
    open_header(header);
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(old, &cursor, &name, &value);) {
        if (kp_json_is(name, "msg_id"))
            continue;
        kp_buffer_add(header, KP_SPAN(","));
        kp_buffer_add(header, name);
        kp_buffer_add(header, KP_SPAN(":"));
        kp_buffer_add(header, value);
    }
    kp_buffer_add(header, KP_SPAN("}"));
}

/* The cursor of a split holds two offsets into the content, so that no piece searches it again:
 * that of the stream's name in the high half, and that of the remaining text in the low half. */
_Static_assert(sizeof(size_t) == 8, "a cursor holds two 32-bit offsets");
#define SPLIT_DONE SIZE_MAX

static kp_status start_split(kp_span content, size_t *cursor)
{
    if (content.size >= UINT32_MAX)
        return KP_TOO_LARGE;
    kp_span found[2];
    kp_json_pick(content, (const char *const[]){"name", "text"}, 2, found);
    if (kp_json_type_of(found[0]) != KP_JSON_STRING || found[0].size > KP_MAX_NAME_BYTES ||
        kp_json_type_of(found[1]) != KP_JSON_STRING)
        return KP_BAD_JSON;
    *cursor = (size_t)(found[0].data + 1 - content.data) << 32 |
              (size_t)(found[1].data + 1 - content.data);
    return KP_OK;
}

/* Writes the content of the piece at `cursor`, and returns the cursor of the next one. */
static size_t write_piece(kp_span content, size_t text_bytes, size_t cursor, kp_buffer *out)
{
    kp_span name = kp_json_head(kp_span_slice(content, cursor >> 32, content.size), SIZE_MAX);
    kp_span rest = kp_span_slice(content, cursor & UINT32_MAX, content.size);
    kp_span text = kp_json_head(rest, text_bytes);
    if (!text.size && rest.size && rest.data[0] != '"')
        text.size = kp_scan_char(rest.data, rest.size).size;
    (void)kp_buffer_reserve(out, name.size + text.size + 32); /* The status keeps a failure. */
    kp_buffer_add(out, KP_SPAN("{\"name\":\""));
    kp_buffer_add(out, name);
    kp_buffer_add(out, KP_SPAN("\",\"text\":\""));
    kp_buffer_add(out, text);
    kp_buffer_add(out, KP_SPAN("\"}"));
    return text.size < rest.size && rest.data[text.size] != '"' ? cursor + text.size : SPLIT_DONE;
}

kp_status kp_message_split(const kp_message *stream, size_t text_bytes, size_t *cursor,
                           kp_message **out)
{
    size_t next = *cursor;
    if (next == SPLIT_DONE) {
        *out = NULL;
        return KP_OK;
    }
    kp_status status = next ? KP_OK : start_split(stream->parts.content, &next);
    if (status)
        return status;
    kp_buffer_auto header = {0}, content = {0};
    write_header_with_new_id(stream->parts.header, &header);
    next = write_piece(stream->parts.content, text_bytes, next, &content);
    if (header.status || content.status)
        return header.status ? header.status : content.status;
    kp_parts parts = *cursor ? (kp_parts){.parent = stream->parts.parent} : stream->parts;
    parts.header = kp_buffer_span(&header);
    parts.content = kp_buffer_span(&content);
    status = kp_message_new(stream->channel, &parts, out);
    if (!status)
        *cursor = next;
    return status;
}
