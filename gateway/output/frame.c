#include "gateway/output/frame.h"

#include <ctype.h>
#include <string.h>

#include "kernelproto/rawjson.h"

#define BEFORE_HEIGHT                                                                              \
    "<iframe sandbox=\"allow-scripts\" referrerpolicy=\"no-referrer\" width=\"100%\" "             \
    "style=\"border:0;resize:vertical;background:white\" height=\""
#define BEFORE_DOCUMENT "\" srcdoc=\""
#define AFTER_DOCUMENT "\"></iframe>"
#define TOO_LARGE "[cellgate: this output is too large to show in a frame]"

#define MIN_STATED_HEIGHT_PX 100
#define MAX_STATED_HEIGHT_PX 2000
#define MARGIN_PX 10
/* A chart's specification may give the height without that of the axes and the title. */
#define AXES_PX 70
#define SEARCHED_BYTES 4096

unsigned gw_frame_height(kp_span markup, unsigned fallback_px)
{
    kp_span head = kp_span_slice(markup, 0, SEARCHED_BYTES);
    const char *at = head.data, *end = head.data + head.size;
    while ((at = memmem(at, (size_t)(end - at), "height", strlen("height")))) {
        at += strlen("height");
        bool is_json = at < end && (*at == '"' || *at == '\\');
        while (at < end && *at && strchr(":=\"'\\ ", *at))
            at++;
        unsigned height = 0;
        for (; at < end && isdigit((unsigned char)*at) && height <= MAX_STATED_HEIGHT_PX; at++)
            height = height * 10 + (unsigned)(*at - '0');
        if (height < MIN_STATED_HEIGHT_PX || height > MAX_STATED_HEIGHT_PX || at == end ||
            *at == '%')
            continue;
        bool in_points = end - at >= 2 && !memcmp(at, "pt", 2);
        return (in_points ? height * 4 / 3 : height) + (is_json ? AXES_PX : MARGIN_PX);
    }
    return fallback_px;
}

void gw_attribute_write(kp_span text, kp_buffer *out)
{
    static const char *const escapes[256] = {['&'] = "&amp;", ['"'] = "&quot;", ['<'] = "&lt;"};
    size_t start = 0;
    for (size_t i = 0; i < text.size && !out->status; i++) {
        const char *escape = escapes[(unsigned char)text.data[i]];
        if (escape) {
            kp_buffer_add(out, kp_span_slice(text, start, i));
            kp_buffer_add_text(out, escape);
            start = i + 1;
        }
    }
    kp_buffer_add(out, kp_span_slice(text, start, text.size));
}

void gw_frame_write(const gw_frame *frame, kp_buffer *out)
{
    kp_buffer_auto html = {.limit = GW_FRAME_MAX_BYTES};
    kp_buffer_format(&html, "%s%u", BEFORE_HEIGHT, frame->height_px);
    if (frame->name)
        kp_buffer_format(&html, "\" name=\"%s", frame->name);
    kp_buffer_add_text(&html, BEFORE_DOCUMENT);
    gw_attribute_write(KP_SPAN(GW_FRAME_STYLE), &html);
    gw_attribute_write(frame->prelude, &html);
    gw_attribute_write(frame->markup, &html);
    kp_buffer_add_text(&html, AFTER_DOCUMENT);
    kp_json_write_string(out, html.status ? KP_SPAN(TOO_LARGE) : kp_buffer_span(&html));
}

void gw_frame_write_markup(kp_span markup, kp_buffer *out)
{
    gw_frame frame = {.markup = markup, .height_px = gw_frame_height(markup, GW_FRAME_HEIGHT_PX)};
    gw_frame_write(&frame, out);
}

static bool take(kp_span *rest, const char *expected)
{
    kp_span taken;
    return kp_span_take(rest, strlen(expected), &taken) && kp_span_is(taken, expected);
}

static bool take_value(kp_span *rest)
{
    const char *quote = memchr(rest->data, '"', rest->size);
    kp_span value;
    return quote && kp_span_take(rest, (size_t)(quote - rest->data), &value) &&
           !memchr(value.data, '<', value.size);
}

bool gw_frame_is(kp_span html)
{
    return take(&html, BEFORE_HEIGHT) && take_value(&html) && take(&html, BEFORE_DOCUMENT) &&
           take_value(&html) && kp_span_is(html, AFTER_DOCUMENT);
}
