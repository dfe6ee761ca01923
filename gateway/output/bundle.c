/* MIME bundles. Every member is checked, so it does not matter which of two with the same name a
 * client believes. */
#include <string.h>

#include "gateway/output/allowlist.h"
#include "gateway/output/frame.h"
#include "gateway/output/html.h"
#include "gateway/output/libraries.h"
#include "gateway/output/markdown.h"
#include "gateway/output/pass.h"

#define WITHHELD                                                                                   \
    "[cellgate: a script in this output was not passed on. The template's setting "                \
    "trusted_output allows it.]"

typedef enum { OTHER, HTML, SVG, MARKDOWN, LATEX, SCRIPT } media_kind;

static media_kind kind_of(kp_span name)
{
    /* A part of the type is enough, in any case. The renderers of Vega and of those after it run
     * code that the value holds, or put it into the page unchecked. */
    static const struct {
        const char *part;
        media_kind kind;
    } kinds[] = {
        {"javascript", SCRIPT},
        {"ecmascript", SCRIPT},
        {"jscript", SCRIPT},
        {"livescript", SCRIPT},
        {"vbscript", SCRIPT},
        {"vnd.vega", SCRIPT},
        {"vnd.bokehjs", SCRIPT},
        {"vnd.holoviews", SCRIPT},
        {"/vdom", SCRIPT},
        {"widget-state", SCRIPT},
        {"__proto__", SCRIPT},
        {"html", HTML},
        {"svg", SVG},
        {"markdown", MARKDOWN},
        {"latex", LATEX},
    };
    char type[KP_MAX_NAME_BYTES + 1];
    if (kp_span_is(name, "\"text/plain\""))
        return OTHER;
    if (!kp_json_read_name(name, type, sizeof type))
        return SCRIPT;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcasestr(type, kinds[i].part))
            return kinds[i].kind;
    return OTHER;
}

/* A value is a string or a list of strings. False for another. */
static bool read_text(kp_span value, const char *separator, kp_buffer *out)
{
    if (kp_json_type_of(value) != KP_JSON_ARRAY)
        return kp_json_read_string(out, value) && !out->status;
    kp_span line;
    for (size_t cursor = 0, count = 0; kp_json_next(value, &cursor, NULL, &line); count++) {
        kp_buffer_add_text(out, count ? separator : "");
        if (!kp_json_read_string(out, line))
            return false;
    }
    return !out->status;
}

static bool is_inert(gw_pass *pass, media_kind kind, const kp_buffer *text)
{
    kp_span markup = kp_buffer_span(text);
    if (!gw_allows_tex(markup))
        return kind == HTML && gw_frame_is(markup);
    return kind == LATEX ||
           (kind == MARKDOWN ? gw_markdown_is_inert : gw_html_is_inert)(markup, &pass->budget);
}

/* The notebook format joins a list with nothing, JavaScript with commas, and some clients with line
 * ends. Where that could matter, the list becomes the string that was checked. */
static void settle_list(gw_pass *pass, media_kind kind, kp_span list, const kp_buffer *text)
{
    static const char *const separators[] = {",", "\n"};
    for (size_t i = 0; i < sizeof separators / sizeof *separators; i++) {
        kp_buffer_auto joined = {0};
        if (!read_text(list, separators[i], &joined) || !is_inert(pass, kind, &joined)) {
            gw_edit_set_text(&pass->edit, list, kp_buffer_span(text));
            return;
        }
    }
}

/* For active SVG, Markdown and LaTeX. Markdown is often inert once it is known how it will be read.
 * LaTeX is shown as source. */
static void write_as_html(gw_pass *pass, media_kind kind, kp_span text, kp_buffer *out)
{
    kp_buffer_auto html = {0};
    if (kind == MARKDOWN) {
        gw_markdown_render(text, &pass->budget, &html);
        text = kp_buffer_span(&html);
    } else if (kind == LATEX) {
        gw_attribute_write(text, &html);
        text = kp_buffer_span(&html);
    }
    if (kind == MARKDOWN && gw_allows_tex(text) && gw_html_is_inert(text, &pass->budget))
        kp_json_write_string(out, text);
    else
        gw_frame_write_markup(text, out);
}

static void filter_markup(gw_pass *pass, gw_members *member, media_kind kind, bool *has_html)
{
    kp_buffer_auto text = {0};
    bool is_text = read_text(member->value, "", &text);
    if (is_text && is_inert(pass, kind, &text)) {
        if (kp_json_type_of(member->value) == KP_JSON_ARRAY)
            settle_list(pass, kind, member->value, &text);
    } else if (is_text && kind == HTML) {
        gw_libraries_write_html(pass->hints, kp_buffer_span(&text),
                                gw_edit_replace(&pass->edit, member->value));
    } else if (is_text && !*has_html) {
        *has_html = true;
        gw_edit_set_text(&pass->edit, member->name, KP_SPAN("text/html"));
        write_as_html(pass, kind, kp_buffer_span(&text),
                      gw_edit_replace(&pass->edit, member->value));
    } else {
        gw_members_remove(member);
    }
}

void gw_filter_bundle(gw_pass *pass, kp_span bundle)
{
    if (kp_json_type_of(bundle) != KP_JSON_OBJECT)
        return;
    bool has_script = false, has_markup = false, has_html = false, has_note = false;
    for (gw_members each = gw_members_of(&pass->edit, bundle); gw_members_next(&each);) {
        media_kind kind = kind_of(each.name);
        has_script |= kind == SCRIPT;
        has_markup |= kind != OTHER;
        has_html |= kind == HTML && gw_members_at(&each, "text/html");
    }
    if (!has_markup)
        return;
    kp_buffer_auto html = {0};
    if (has_script && gw_libraries_write_bokeh(pass->hints, bundle, &html)) {
        kp_buffer *out = gw_edit_replace(&pass->edit, bundle);
        kp_buffer_fail(out, html.status);
        kp_buffer_format(out, "{\"text/html\":%s}", kp_buffer_span(&html).data);
        return;
    }
    gw_members each = gw_members_of(&pass->edit, bundle);
    while (gw_members_next(&each)) {
        media_kind kind = kind_of(each.name);
        if (kind == SCRIPT) {
            gw_members_remove(&each);
        } else if (kind != OTHER) {
            filter_markup(pass, &each, kind, &has_html);
        } else if (has_script && gw_members_at(&each, "text/plain")) {
            kp_buffer_auto text = {0};
            (void)read_text(each.value, "", &text); /* Then the note stands alone. */
            kp_buffer_add_text(&text, "\n" WITHHELD);
            gw_edit_set_text(&pass->edit, each.value, kp_buffer_span(&text));
            has_note = true;
        }
    }
    if (has_script && !has_note)
        kp_json_write_string(gw_members_add(&each, "text/plain"), KP_SPAN(WITHHELD));
}

void gw_filter_output(gw_pass *pass, kp_span output)
{
    for (gw_members each = gw_members_of(&pass->edit, output); gw_members_next(&each);) {
        if (gw_members_at(&each, "data"))
            gw_filter_bundle(pass, each.value);
        else if (gw_members_at(&each, "__proto__"))
            gw_members_remove(&each);
    }
}

void gw_filter_outputs(gw_pass *pass, kp_span outputs)
{
    for (gw_members each = gw_members_of(&pass->edit, outputs); gw_members_next(&each);) {
        if (kp_json_type_of(each.value) == KP_JSON_OBJECT)
            gw_filter_output(pass, each.value);
        else
            gw_members_remove(&each);
    }
}
