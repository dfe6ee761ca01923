/* Messages that are too large for the client. An output is sent in pieces. Of anything else, the
 * large parts are left out, and a line in the cell says so. */
#include <stdio.h>
#include <string.h>

#include "gateway/output/adapter_parts.h"
#include "gateway/output/frame.h"
#include "kernelproto/text.h"

#define PIECE_BYTES ((size_t)8 << 20) /* As escaped. */
/* The pieces of one output are queued at once, so they must fit a client's backlog. */
#define MAX_PIECES 9
#define SMALL_BYTES ((size_t)64 << 10)
#define KEPT_ERROR_BYTES 2000
#define LEFT_OUT "[cellgate: %zu bytes were left out. " GW_ADAPTER_CAUSE "]"

/* A frontend joins no outputs but streams. So each piece of markup lies in a hidden frame, and the
 * frame that is shown collects them. Only these frames know the random name, so those of other
 * outputs can neither read a piece nor forge one. */
#define PIECE_SCRIPT                                                                               \
    "<script>onmessage=e=>{if(e.data=='%s'&&document.readyState=='complete')e.source.postMessage(" \
    "[e.data,document.querySelector('plaintext').textContent],'*')}</script><plaintext hidden>"
#define VIEWER_SCRIPT                                                                              \
    "Loading a large output...<script>{const texts=[],next=()=>'%s-'+texts.length,"                \
    "ask=()=>parent[next()].postMessage(next(),'*'),timer=setInterval(ask,250);"                   \
    "onmessage=e=>{if(e.data[0]!=next())return;if(texts.push(e.data[1])<%zu)return ask();"         \
    "clearInterval(timer);document.write(texts.join(''));document.close()}}</script>"

/* In the order in which frontends prefer them. */
static const char *const shown_types[] = {"text/html", "image/svg+xml", "image/png", "image/jpeg",
                                          "image/gif", "image/webp",    "text/plain"};

typedef struct {
    const kp_message *message;
    const gw_sink *sink;
    kp_span bundle, shown; /* `shown` is a value in the bundle, or empty. */
    const char *type;
    kp_buffer text; /* Of what is shown, if it goes in pieces. */
    kp_span pieces[MAX_PIECES];
    size_t piece_count;
    char name[KP_UUID_SIZE];
} output;

static bool is_plain(const output *self)
{
    return !strcmp(self->type, "text/plain");
}

/* At most what a byte takes in an attribute within a JSON string. */
static size_t cost_of(unsigned char byte)
{
    if (byte == '\n' || byte == '\\' || byte >= 0x7F)
        return 2;
    return byte < ' ' || byte == '"' || byte == '&' || byte == '<' ? 6 : 1;
}

static void cut_pieces(output *self)
{
    kp_span rest = kp_buffer_span(&self->text);
    while (rest.size && self->piece_count < MAX_PIECES) {
        size_t size = 0;
        for (size_t cost = 0; size < rest.size && cost < PIECE_BYTES; size++)
            cost += cost_of((unsigned char)rest.data[size]);
        self->pieces[self->piece_count] = kp_text_head(rest, size);
        rest = kp_span_slice(rest, self->pieces[self->piece_count++].size, rest.size);
    }
    if (rest.size || self->text.status)
        self->piece_count = 0;
}

static void read_shown(output *self)
{
    bool is_picture = strstr(self->type, "image/") && !strstr(self->type, "svg");
    if (!is_plain(self))
        kp_buffer_add_text(&self->text, GW_FRAME_STYLE);
    if (is_picture)
        kp_buffer_format(
            &self->text,
            "<img style=\"max-width:100%%;max-height:100%%;display:block\" src=\"data:%s;base64,",
            self->type);
    if (!kp_json_read_string(&self->text, self->shown))
        return;
    kp_buffer_add_text(&self->text, is_picture ? "\">" : "");
    cut_pieces(self);
}

static void write_viewer(const output *self, kp_buffer *out)
{
    kp_buffer_auto script = {0};
    kp_buffer_format(&script, VIEWER_SCRIPT, self->name, self->piece_count);
    gw_frame_write(&(gw_frame){.markup = kp_buffer_span(&script),
                               .height_px = gw_frame_height(self->pieces[0], GW_FRAME_HEIGHT_PX)},
                   out);
}

static bool send_piece(const output *self, size_t index)
{
    kp_buffer_auto content = {0}, name = {0}, script = {0};
    kp_buffer_format(&content, "{\"metadata\":{},\"data\":{\"%s\":",
                     is_plain(self) ? "text/plain" : "text/html");
    kp_buffer_format(&name, "%s-%zu", self->name, index);
    kp_buffer_format(&script, PIECE_SCRIPT, kp_buffer_span(&name).data);
    if (is_plain(self))
        kp_json_write_string(&content, self->pieces[index]);
    else
        gw_frame_write(&(gw_frame){kp_buffer_span(&script), self->pieces[index], 0, name.data},
                       &content);
    kp_buffer_add_text(&content, "}}");
    return gw_sink_publish(self->sink, self->message, "display_data", &content);
}

/* Returns the bytes that it left out. */
static size_t shrink_bundle(const output *self, gw_edit *edit)
{
    size_t left_out = 0;
    bool has_text = false;
    gw_members each = gw_members_of(edit, self->bundle);
    while (gw_members_next(&each)) {
        bool is_shown = each.value.data == self->shown.data;
        if (is_shown && self->piece_count && is_plain(self)) {
            gw_edit_set_text(edit, each.value, self->pieces[0]);
        } else if (is_shown && self->piece_count) {
            gw_edit_set_text(edit, each.name, KP_SPAN("text/html"));
            write_viewer(self, gw_edit_replace(edit, each.value));
        } else if (each.value.size > (is_shown ? PIECE_BYTES : SMALL_BYTES)) {
            left_out += each.value.size;
            gw_members_remove(&each);
            continue;
        }
        has_text |= gw_members_at(&each, "text/plain");
    }
    if (left_out && !has_text)
        kp_buffer_format(gw_members_add(&each, "text/plain"), "\"" LEFT_OUT "\"", left_out);
    return left_out;
}

/* Only an error keeps the start of a text: markup that is cut is no longer what was checked. */
static size_t shrink_strings(const kp_message *message, gw_edit *edit)
{
    size_t left_out = 0;
    kp_span string;
    for (size_t cursor = 0; gw_json_next_string(edit->source, &cursor, &string);) {
        if (string.size <= SMALL_BYTES)
            continue;
        kp_span kept = kp_json_head(kp_json_inside(string),
                                    kp_message_is(message, "error") ? KEPT_ERROR_BYTES : 0);
        kp_buffer_format(gw_edit_replace(edit, string), "\"%.*s" LEFT_OUT "\"", (int)kept.size,
                         kept.data, string.size - kept.size);
        left_out += string.size - kept.size;
    }
    return left_out;
}

/* Clients check the types of a content's members, so each keeps its type. */
static size_t shrink_members(gw_edit *edit)
{
    size_t left_out = 0;
    for (gw_members each = gw_members_of(edit, edit->source); gw_members_next(&each);) {
        if (each.value.size <= SMALL_BYTES)
            continue;
        kp_json_type type = kp_json_type_of(each.value);
        kp_buffer_add_text(gw_edit_replace(edit, each.value), type == KP_JSON_ARRAY    ? "[]"
                                                              : type == KP_JSON_OBJECT ? "{}"
                                                                                       : "\"\"");
        left_out += each.value.size;
    }
    return left_out;
}

static bool fits(const kp_parts *parts)
{
    return parts->header.size + parts->parent.size + parts->metadata.size + parts->content.size <=
           GW_ADAPTER_MAX_BYTES;
}

/* Sends the message with this content, of which `left_out` bytes are missing already. */
static bool send_shrunk(const kp_message *message, kp_span content, size_t left_out,
                        const gw_sink *sink)
{
    kp_parts parts = message->parts;
    parts.content = content;
    if (parts.metadata.size > SMALL_BYTES) {
        left_out += parts.metadata.size;
        parts.metadata = KP_SPAN("{}");
    }
    gw_edit_auto strings = {.source = parts.content};
    left_out += fits(&parts) ? 0 : shrink_strings(message, &strings);
    parts.content = gw_edit_finish(&strings);
    gw_edit_auto members = {.source = parts.content};
    left_out += fits(&parts) ? 0 : shrink_members(&members);
    parts.content = gw_edit_finish(&members);
    if (!fits(&parts)) {
        left_out += parts.content.size;
        parts.content = KP_SPAN("{}");
    }
    char note[sizeof LEFT_OUT + 20];
    snprintf(note, sizeof note, LEFT_OUT, left_out);
    kp_message_auto *shrunk = NULL;
    return (!left_out || gw_sink_note(sink, message, note)) && !strings.out.status &&
           !members.out.status && !kp_message_new(message->channel, &parts, &shrunk) &&
           sink->take(sink->context, shrunk);
}

static bool send_output(output *self, bool may_add_outputs)
{
    for (size_t i = 0; !self->shown.size && i < sizeof shown_types / sizeof *shown_types; i++) {
        self->type = shown_types[i];
        self->shown = kp_json_get(self->bundle, self->type);
    }
    if (may_add_outputs && self->shown.size > PIECE_BYTES)
        read_shown(self);
    kp_uuid_make(self->name);
    gw_edit_auto edit = {.source = self->message->parts.content};
    size_t left_out = shrink_bundle(self, &edit);
    kp_span content = gw_edit_finish(&edit);
    bool sent = !edit.out.status && send_shrunk(self->message, content, left_out, self->sink);
    for (size_t i = is_plain(self); sent && i < self->piece_count; i++)
        sent = send_piece(self, i);
    return sent;
}

bool gw_oversize_send(const kp_message *message, const gw_sink *sink)
{
    output self = {message, sink, .bundle = kp_json_get(message->parts.content, "data")};
    /* The pieces of each update would pile up in the notebook. */
    bool is_new =
        kp_message_is(message, "display_data") || kp_message_is(message, "execute_result");
    if (kp_json_type_of(self.bundle) != KP_JSON_OBJECT ||
        !(is_new || kp_message_is(message, "update_display_data")))
        return send_shrunk(message, message->parts.content, 0, sink);
    bool sent = send_output(&self, is_new);
    kp_buffer_release(&self.text);
    return sent;
}
