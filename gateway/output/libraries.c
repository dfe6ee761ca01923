#include "gateway/output/libraries.h"

#include <string.h>

#include "gateway/output/frame.h"
#include "gateway/output/text.h"
#include "kernelproto/rawjson.h"

#define SEARCHED_BYTES 1024
#define BOKEH_HEIGHT_PX 610
#define COPY_NS_PER_BYTE 8
#define TOO_MANY                                                                                   \
    "[cellgate: this figure was left out, because too many came at once and each needs a copy of " \
    "its library. Show fewer, or load the library from the network.]"
#define BOKEH_LOADED "BokehJS will load in the frame of each figure."

static bool keep(kp_buffer *hint, kp_span text)
{
    if (text.size > GW_OUTPUT_MAX_LIBRARY_BYTES)
        return false;
    kp_buffer_release(hint);
    kp_buffer_add(hint, text);
    return true;
}

/* Charges the session for a copy. If it may have none, appends a note. */
static bool may_copy(gw_output_hints *hints, const kp_buffer *library, kp_buffer *out)
{
    if (hints->debt_ns > GW_OUTPUT_MAX_DEBT_NS) {
        kp_json_write_string(out, KP_SPAN(TOO_MANY));
        return false;
    }
    hints->debt_ns += (int64_t)library->size * COPY_NS_PER_BYTE;
    return true;
}

/* The empty element that Bokeh's next output draws in. */
static bool is_bokeh_root(kp_span markup)
{
    static const char end[] = "\" style=\"display: contents;\"></div>";
    markup = kp_json_trim(markup);
    return markup.size <= SEARCHED_BYTES && gw_text_starts_with(markup, "<div id=\"") &&
           gw_text_contains(markup, "\" data-root-id=\"") &&
           memchr(markup.data, '>', markup.size) == markup.data + markup.size - strlen("></div>") &&
           kp_span_is(kp_span_slice(markup, markup.size - strlen(end), markup.size), end);
}

void gw_libraries_write_html(gw_output_hints *hints, kp_span markup, kp_buffer *out)
{
    kp_span head = kp_span_slice(markup, 0, SEARCHED_BYTES);
    bool has_plotly = gw_text_contains(head, "window.PlotlyConfig");
    bool is_figure = gw_text_contains(markup, "class=\"plotly-graph-div\"");
    bool only_loads =
        has_plotly && !is_figure && gw_text_starts_with(kp_json_trim(head), "<script");
    if ((only_loads && keep(&hints->plotly, markup)) ||
        (is_bokeh_root(markup) && keep(&hints->bokeh_root, markup))) {
        kp_json_write_string(out, KP_SPAN(""));
        return;
    }
    gw_frame frame = {.markup = markup, .height_px = gw_frame_height(markup, GW_FRAME_HEIGHT_PX)};
    if (is_figure && !has_plotly) {
        if (!may_copy(hints, &hints->plotly, out))
            return;
        frame.prelude = kp_buffer_span(&hints->plotly);
    }
    gw_frame_write(&frame, out);
}

/* A statement that runs the code in a JSON string. It has no "<", which could end its element. */
static void write_evaluation(kp_span code, kp_buffer *out)
{
    kp_buffer_add_text(out, "(0,eval)(");
    for (const char *found; (found = memchr(code.data, '<', code.size));) {
        size_t size = (size_t)(found - code.data);
        kp_buffer_add(out, kp_span_slice(code, 0, size));
        kp_buffer_add_text(out, "\\x3c");
        code = kp_span_slice(code, size + 1, code.size);
    }
    kp_buffer_add(out, code);
    kp_buffer_add_text(out, ");");
}

static void write_bokeh_figure(const gw_output_hints *hints, kp_span code, kp_buffer *out)
{
    kp_buffer_auto markup = {0};
    kp_buffer_add(&markup, kp_buffer_span(&hints->bokeh_root));
    kp_buffer_add_text(&markup, "<script>");
    write_evaluation(kp_buffer_span(&hints->bokeh), &markup);
    /* The figure's own code waits only a second for the library. */
    kp_buffer_add_text(&markup, "(function draw(){if(!window.Bokeh||window._bokeh_is_loading)"
                                "return setTimeout(draw,50);");
    write_evaluation(code, &markup);
    kp_buffer_add_text(&markup, "})()</script>");
    kp_buffer_fail(out, markup.status);
    gw_frame_write(&(gw_frame){.markup = kp_buffer_span(&markup),
                               .height_px = gw_frame_height(code, BOKEH_HEIGHT_PX)},
                   out);
}

bool gw_libraries_write_bokeh(gw_output_hints *hints, kp_span bundle, kp_buffer *out)
{
    enum { LOAD, EXEC, CODE, COUNT };
    static const char *const types[COUNT] = {"application/vnd.bokehjs_load.v0+json",
                                             "application/vnd.bokehjs_exec.v0+json",
                                             "application/javascript"};
    kp_span found[COUNT];
    kp_json_pick(bundle, types, COUNT, found);
    if (kp_json_type_of(found[LOAD]) == KP_JSON_STRING && keep(&hints->bokeh, found[LOAD])) {
        kp_json_write_string(out, KP_SPAN(BOKEH_LOADED));
        return true;
    }
    if (!found[EXEC].size || kp_json_type_of(found[CODE]) != KP_JSON_STRING || !hints->bokeh.size)
        return false;
    if (may_copy(hints, &hints->bokeh, out))
        write_bokeh_figure(hints, found[CODE], out);
    return true;
}
