#include "gateway/base/media.h"

#include <ctype.h>
#include <sodium.h>
#include <string.h>
#include <sys/param.h>

#include "kernelproto/rawjson.h"

#define PNG_WIDTH_AT 16

bool gw_base64_read(kp_span text, kp_buffer *out)
{
    size_t room = text.size / 4 * 3 + 3, size = 0;
    if (!kp_buffer_reserve(out, room))
        return false;
    int variant = text.size && memchr(text.data, '=', text.size)
                      ? sodium_base64_VARIANT_ORIGINAL
                      : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
    bool valid = sodium_base642bin((unsigned char *)out->data + out->size, room, text.data,
                                   text.size, " \t\r\n", &size, NULL, variant) == 0;
    out->size += valid ? size : 0;
    out->data[out->size] = '\0';
    return valid;
}

void gw_base64_write(kp_span bytes, kp_buffer *out)
{
    size_t room = sodium_base64_encoded_len(bytes.size, sodium_base64_VARIANT_ORIGINAL);
    if (!kp_buffer_reserve(out, room))
        return;
    sodium_bin2base64(out->data + out->size, room, (const unsigned char *)bytes.data, bytes.size,
                      sodium_base64_VARIANT_ORIGINAL);
    out->size += room - 1;
}

void gw_percent_write(const char *text, const char *kept, kp_buffer *out)
{
    for (; *text; text++) {
        bool plain = isalnum((unsigned char)*text) || strchr("-._~", *text) || strchr(kept, *text);
        kp_buffer_format(out, plain ? "%c" : "%%%02X", (unsigned char)*text);
    }
}

static bool has_at(kp_span bytes, size_t offset, const char *mark)
{
    return kp_span_is(kp_span_slice(bytes, offset, offset + strlen(mark)), mark);
}

static bool is_png(kp_span bytes)
{
    return has_at(bytes, 0, "\x89PNG\r\n\x1a\n") && bytes.size >= PNG_WIDTH_AT + 8;
}

const char *gw_image_type(kp_span bytes)
{
    if (is_png(bytes))
        return "image/png";
    if (has_at(bytes, 0, "\xff\xd8\xff"))
        return "image/jpeg";
    if (has_at(bytes, 0, "GIF87a") || has_at(bytes, 0, "GIF89a"))
        return "image/gif";
    return has_at(bytes, 0, "RIFF") && has_at(bytes, 8, "WEBP") ? "image/webp" : NULL;
}

/* Zero past the end. */
static uint32_t read_number(kp_span bytes, size_t offset, size_t size, bool big_endian)
{
    kp_span digits = kp_span_slice(bytes, offset, offset + size);
    uint32_t number = 0;
    for (size_t i = 0; digits.size == size && i < size; i++)
        number = number << 8 | (unsigned char)digits.data[big_endian ? i : size - 1 - i];
    return number;
}

/* Each segment has a marker and its length. The markers C0 to CF start a frame, but for three. */
static uint32_t jpeg_longest_side(kp_span bytes)
{
    for (size_t at = 2; has_at(bytes, at, "\xff");) {
        uint32_t marker = read_number(bytes, at + 1, 1, true);
        if (marker >> 4 == 0xc && marker != 0xc4 && marker != 0xc8 && marker != 0xcc)
            return MAX(read_number(bytes, at + 5, 2, true), read_number(bytes, at + 7, 2, true));
        at += marker == 0xff ? 1 : 2 + read_number(bytes, at + 2, 2, true);
    }
    return 0;
}

static uint32_t webp_longest_side(kp_span bytes)
{
    const uint32_t mask = 0x3fff;
    if (has_at(bytes, 12, "VP8X"))
        return 1 + MAX(read_number(bytes, 24, 3, false), read_number(bytes, 27, 3, false));
    bool lossless = has_at(bytes, 12, "VP8L");
    uint32_t sides = read_number(bytes, lossless ? 21 : 26, 4, false);
    return lossless + MAX(sides & mask, (sides >> (lossless ? 14 : 16)) & mask);
}

uint32_t gw_image_longest_side(kp_span bytes)
{
    const char *type = gw_image_type(bytes);
    if (!type)
        return 0;
    if (!strcmp(type, "image/png"))
        return MAX(read_number(bytes, PNG_WIDTH_AT, 4, true),
                   read_number(bytes, PNG_WIDTH_AT + 4, 4, true));
    if (!strcmp(type, "image/gif"))
        return MAX(read_number(bytes, 6, 2, false), read_number(bytes, 8, 2, false));
    return !strcmp(type, "image/jpeg") ? jpeg_longest_side(bytes) : webp_longest_side(bytes);
}

const gw_picture_format *gw_bundle_read_picture(kp_span data, kp_buffer *out)
{
    static const gw_picture_format formats[] = {
        {"image/png", "png", false},    {"image/jpeg", "jpg", false},
        {"image/gif", "gif", false},    {"image/webp", "webp", false},
        {"image/svg+xml", "svg", true}, {"application/pdf", "pdf", false},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        kp_buffer_auto encoded = {0};
        if (kp_json_read_string(formats[i].is_text ? out : &encoded,
                                kp_json_get(data, formats[i].type)) &&
            (formats[i].is_text || gw_base64_read(kp_buffer_span(&encoded), out)))
            return &formats[i];
    }
    return NULL;
}

void gw_bundle_write_text(kp_span data, kp_buffer *out)
{
    static const char *const types[] = {"text/markdown", "text/latex", "application/json",
                                        "text/html"};
    kp_span value = kp_json_get(data, "text/plain"), plain = kp_json_inside(value);
    bool telling = plain.size && !has_at(plain, 0, "<IPython.");
    for (size_t i = 0; !telling && i < sizeof types / sizeof *types; i++) {
        kp_span markup = kp_json_get(data, types[i]);
        telling = markup.size;
        value = telling ? markup : value;
    }
    size_t before = out->size;
    if (!kp_json_read_string(out, value))
        kp_buffer_add(out, value);
    if (out->size > before && out->data[out->size - 1] != '\n')
        kp_buffer_add_text(out, "\n");
}
