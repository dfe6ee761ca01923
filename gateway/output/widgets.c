/* Widgets. What a widget claims to be proves nothing: its view can be changed, a link copies one
 * widget's state into another within the browser, and an error's text is shown as HTML. So no
 * string in any state may be active HTML. One that is gets a frame if its widget is known to show
 * HTML, and otherwise marks, with which a text box shows it as before. */
#include <string.h>

#include "gateway/output/frame.h"
#include "gateway/output/html.h"
#include "gateway/output/markdown.h"
#include "gateway/output/pass.h"

#define MAX_COMM_ID_BYTES 64
#define ACTIVE_PICTURE                                                                             \
    "<svg xmlns='http://www.w3.org/2000/svg' width='480' height='24'><text y='16'>"                \
    "[cellgate: this picture could run a script, and was not passed on]</text></svg>"

/* What stands in for a widget of another library: an Output widget with a note. */
static const char *const stand_in[][2] = {
    {"_model_module", "\"@jupyter-widgets/output\""},
    {"_model_module_version", "\"1.0.0\""},
    {"_model_name", "\"OutputModel\""},
    {"_view_module", "\"@jupyter-widgets/output\""},
    {"_view_module_version", "\"1.0.0\""},
    {"_view_name", "\"OutputView\""},
    {"outputs",
     "[{\"output_type\":\"stream\",\"name\":\"stderr\",\"text\":\"[cellgate: this widget "
     "is not one of ipywidgets' own, so it could run a script in this page. The "
     "template's setting trusted_output allows it.]\"}]"},
};
#define STAND_IN_COUNT (sizeof stand_in / sizeof *stand_in)

typedef struct {
    gw_pass *pass;
    char id[MAX_COMM_ID_BYTES + 1];
    bool is_echo; /* Of what a frontend sent, which needs nothing changed back. */
} widget;

/* A text box drops the line ends of its value, and a link can copy the rest into an HTML widget. */
static bool is_inert_on_one_line(kp_span html, gw_budget *budget)
{
    kp_buffer_auto line = {0};
    if (!kp_buffer_reserve(&line, html.size))
        return false;
    for (size_t i = 0; i < html.size; i++)
        if (html.data[i] != '\n' && html.data[i] != '\r')
            line.data[line.size++] = html.data[i];
    return line.size == html.size || gw_html_is_inert((kp_span){line.data, line.size}, budget);
}

static bool read_if_active(gw_pass *pass, kp_span string, bool strictly, kp_buffer *text)
{
    if (!memchr(string.data, '<', string.size) && !memmem(string.data, string.size, "\\u003", 5))
        return false;
    (void)kp_json_read_string(text, string); /* The status keeps a failure. */
    kp_span html = kp_buffer_span(text);
    return text->status || (strictly && gw_math_may_hold_quote(html)) ||
           !gw_html_is_inert(html, &pass->budget) || !is_inert_on_one_line(html, &pass->budget);
}

static void write_marked(kp_span text, kp_buffer *out)
{
    kp_buffer_auto marked = {0};
    for (const char *found; (found = memchr(text.data, '<', text.size));) {
        size_t size = (size_t)(found - text.data) + 1;
        kp_buffer_add(&marked, kp_span_slice(text, 0, size));
        text = kp_span_slice(text, size, text.size);
        if (!kp_span_is(kp_span_slice(text, 0, strlen(GW_MARK)), GW_MARK))
            kp_buffer_add_text(&marked, GW_MARK);
    }
    kp_buffer_add(&marked, text);
    kp_buffer_fail(out, marked.status);
    kp_json_write_string(out, kp_buffer_span(&marked));
}

static void mark_strings(gw_pass *pass, kp_span json, bool strictly)
{
    kp_span string;
    for (size_t cursor = 0; gw_json_next_string(json, &cursor, &string);) {
        kp_buffer_auto text = {0};
        if (read_if_active(pass, string, strictly, &text))
            write_marked(kp_buffer_span(&text), gw_edit_replace(&pass->edit, string));
    }
}

/* An attribute's name, or a step of a path into the state. */
static bool is_plain_name(kp_span value)
{
    char name[MAX_COMM_ID_BYTES + 1];
    return kp_json_read_name(value, name, sizeof name) && !strchr(name, '<') &&
           strcmp(name, "__proto__") != 0 && strcmp(name, "constructor") != 0;
}

/* [widget, attribute]. A link must not fill an attribute that has a stricter rule than the rest. */
static bool is_safe_link_end(kp_span end)
{
    static const char *const guarded[] = {
        "outputs", "description_allow_html", "description", "source", "target", "format"};
    kp_span reference, attribute;
    size_t cursor = 0;
    if (kp_json_type_of(end) == KP_JSON_OBJECT)
        return false; /* It can be indexed too, whatever the order of its members. */
    if (!kp_json_next(end, &cursor, NULL, &reference) ||
        !kp_json_next(end, &cursor, NULL, &attribute))
        return true;
    for (size_t i = 0; i < sizeof guarded / sizeof *guarded; i++)
        if (kp_json_is(attribute, guarded[i]))
            return false;
    char name[MAX_COMM_ID_BYTES + 1];
    return is_plain_name(attribute) && kp_json_read_name(attribute, name, sizeof name) &&
           name[0] != '_';
}

/* It becomes the type of a blob, after "image/" or the like. A comma would begin another type,
 * which needs a slash. The format of a number may have a comma. */
static bool is_safe_format(kp_span value)
{
    char format[MAX_COMM_ID_BYTES + 1];
    return kp_json_read_name(value, format, sizeof format) && !strchr(format, '<') &&
           !(strchr(format, ',') && strchr(format, '/'));
}

static bool is_refused(const gw_members *member)
{
    if (gw_members_at(member, "source") || gw_members_at(member, "target"))
        return !is_safe_link_end(member->value);
    if (gw_members_at(member, "format"))
        return !is_safe_format(member->value);
    if (gw_members_at(member, "outputs"))
        return kp_json_type_of(member->value) != KP_JSON_ARRAY;
    return gw_members_at(member, "__proto__") || gw_members_at(member, "_esm");
}

/* Some frontends fetch any module that is named, and many modules run code from their state. */
static bool names_other_module(kp_span object, const char *model_key, const char *view_key)
{
    kp_span name, value;
    for (size_t cursor = 0; kp_json_next(object, &cursor, &name, &value);)
        if ((kp_json_is(name, model_key) || kp_json_is(name, view_key)) &&
            kp_json_type_of(value) != KP_JSON_NULL && !kp_json_is(value, "") &&
            !kp_json_is(value, "@jupyter-widgets/base") &&
            !kp_json_is(value, "@jupyter-widgets/controls") &&
            !kp_json_is(value, "@jupyter-widgets/output"))
            return true;
    return false;
}

static bool is_replaced_by_stand_in(const gw_members *member)
{
    for (size_t i = 0; i < STAND_IN_COUNT; i++)
        if (gw_members_at(member, stand_in[i][0]))
            return true;
    return false;
}

static bool shows_html(const widget *self, kp_span state)
{
    json_t **known = &self->pass->hints->html_widgets;
    kp_span view = kp_json_get(state, "_view_name");
    if (!kp_json_is(view, "HTMLView") && !kp_json_is(view, "HTMLMathView"))
        return json_object_get(*known, self->id);
    if (!*known)
        *known = json_object();
    if (json_object_size(*known) < GW_OUTPUT_MAX_HTML_WIDGETS)
        json_object_set_new(*known, self->id, json_true());
    return true;
}

static void filter_value(const widget *self, gw_members *member, bool is_html)
{
    kp_buffer_auto text = {0};
    if (!read_if_active(self->pass, member->value, false, &text))
        return;
    if (self->is_echo)
        gw_members_remove(member);
    else if (is_html)
        gw_frame_write_markup(kp_buffer_span(&text),
                              gw_edit_replace(&self->pass->edit, member->value));
    else
        write_marked(kp_buffer_span(&text), gw_edit_replace(&self->pass->edit, member->value));
}

static void filter_state(const widget *self, kp_span state)
{
    gw_pass *pass = self->pass;
    if (kp_json_type_of(state) != KP_JSON_OBJECT) {
        mark_strings(pass, state, true);
        return;
    }
    bool is_html = shows_html(self, state);
    bool is_foreign = names_other_module(state, "_model_module", "_view_module");
    gw_members each = gw_members_of(&pass->edit, state);
    while (gw_members_next(&each)) {
        if (is_refused(&each) || (is_foreign && is_replaced_by_stand_in(&each)))
            gw_members_remove(&each);
        else if (gw_members_at(&each, "outputs"))
            gw_filter_outputs(pass, each.value);
        else if (gw_members_at(&each, "value") && kp_json_type_of(each.value) == KP_JSON_STRING)
            filter_value(self, &each, is_html);
        else
            mark_strings(pass, each.value, gw_members_at(&each, "description"));
    }
    for (size_t i = 0; is_foreign && i < STAND_IN_COUNT; i++)
        kp_buffer_add_text(gw_members_add(&each, stand_in[i][0]), stand_in[i][1]);
}

/* One widget in the answer to a frontend that asks for them all. It names its model twice. */
static void filter_entry(const widget *self, kp_span entry)
{
    static const char *const names[] = {"model_module", "model_module_version", "model_name"};
    bool is_foreign = names_other_module(entry, names[0], names[0]);
    for (gw_members each = gw_members_of(&self->pass->edit, entry); gw_members_next(&each);) {
        size_t i = 0;
        while (i < sizeof names / sizeof *names && !gw_members_at(&each, names[i]))
            i++;
        if (is_foreign && i < sizeof names / sizeof *names)
            kp_buffer_add_text(gw_edit_replace(each.edit, each.value), stand_in[i][1]);
        else if (gw_members_at(&each, "state"))
            filter_state(self, each.value);
        else
            mark_strings(self->pass, each.value, true);
    }
}

static void filter_entries(gw_pass *pass, kp_span entries)
{
    for (gw_members each = gw_members_of(&pass->edit, entries); gw_members_next(&each);) {
        widget self = {.pass = pass};
        (void)kp_json_read_name(each.name, self.id, sizeof self.id); /* It is only for the hints. */
        filter_entry(&self, each.value);
    }
}

static bool are_plain_paths(kp_span paths)
{
    kp_span path, step;
    for (size_t outer = 0; kp_json_next(paths, &outer, NULL, &path);)
        for (size_t inner = 0; kp_json_next(path, &inner, NULL, &step);)
            if (kp_json_type_of(step) != KP_JSON_NUMBER && !is_plain_name(step))
                return false;
    return true;
}

/* An Image shows its buffer from a blob of the page's origin. Opened in a tab, SVG would run there.
 * The bytes that are skipped are white space and byte order marks, in UTF-8 and UTF-16. */
static void filter_buffers(gw_pass *pass, kp_span *buffers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < buffers[i].size && strchr(" \t\r\n\xEF\xBB\xBF\xFE\xFF", buffers[i].data[at]))
            at++;
        if (at < buffers[i].size && buffers[i].data[at] == '<' &&
            !gw_html_is_inert(buffers[i], &pass->budget))
            buffers[i] = KP_SPAN(ACTIVE_PICTURE);
    }
}

/* Returns whether it gives buffers a place in some state. */
static bool filter_data(widget *self, kp_span data)
{
    bool has_paths = false;
    self->is_echo = kp_json_is(kp_json_get(data, "method"), "echo_update");
    for (gw_members each = gw_members_of(&self->pass->edit, data); gw_members_next(&each);) {
        if (gw_members_at(&each, "state")) {
            filter_state(self, each.value);
        } else if (gw_members_at(&each, "states")) {
            filter_entries(self->pass, each.value);
        } else if (gw_members_at(&each, "buffer_paths")) {
            has_paths = true;
            if (!are_plain_paths(each.value))
                kp_buffer_add_text(gw_edit_replace(each.edit, each.value), "[]");
        }
    }
    return has_paths;
}

void gw_filter_comm(gw_pass *pass, const kp_message *message, kp_span *buffers)
{
    kp_span content = pass->edit.source;
    widget self = {.pass = pass};
    (void)kp_json_read_name(kp_json_get(content, "comm_id"), self.id, sizeof self.id); /* Hints. */
    bool has_paths = false;
    for (gw_members each = gw_members_of(&pass->edit, content); gw_members_next(&each);) {
        if (gw_members_at(&each, "data"))
            has_paths |= filter_data(&self, each.value);
        /* A frontend would load it. */
        else if (gw_members_at(&each, "target_module") &&
                 kp_json_type_of(each.value) != KP_JSON_NULL)
            gw_members_remove(&each);
    }
    if (has_paths)
        filter_buffers(pass, buffers, message->parts.buffer_count);
    if (kp_message_is(message, "comm_close"))
        json_object_del(pass->hints->html_widgets, self.id);
}
