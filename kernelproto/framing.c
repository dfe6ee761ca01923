#include "kernelproto/framing.h"

#include <string.h>

#include "kernelproto/number.h"
#include "kernelproto/rawjson.h"

/* A binary payload is a count, that many offsets, and the parts that they point to. */
typedef struct {
    size_t width;
    kp_byte_order order;
    size_t fixed_parts; /* Before the buffers. */
    size_t end_offsets; /* One if the end of the last part has an offset too. */
} layout;

enum { V1_FIXED_PARTS = 5, MAX_PARTS = V1_FIXED_PARTS + KP_MAX_BUFFERS };

static const layout v1_layout = {8, KP_LITTLE_ENDIAN, V1_FIXED_PARTS, 1};
static const layout legacy_layout = {4, KP_BIG_ENDIAN, 1, 0};

/* The parts must fill the payload in order, so that none overlaps another or the offsets. */
static kp_status read_parts(const layout *form, kp_span payload, kp_span parts[MAX_PARTS],
                            size_t *buffer_count)
{
    size_t width = form->width, least = form->fixed_parts + form->end_offsets;
    if (payload.size < width)
        return KP_BAD_FRAMING;
    uint64_t offsets = kp_number_read(payload.data, width, form->order);
    if (offsets < least || offsets >= payload.size / width)
        return KP_BAD_FRAMING;
    if (offsets - least > KP_MAX_BUFFERS)
        return KP_TOO_LARGE;
    uint64_t start = kp_number_read(payload.data + width, width, form->order);
    if (start != width * (offsets + 1))
        return KP_BAD_FRAMING;
    for (size_t i = 1; i <= offsets - form->end_offsets; i++) {
        uint64_t end = i < offsets
                           ? kp_number_read(payload.data + width * (i + 1), width, form->order)
                           : payload.size;
        if (end < start || end > payload.size)
            return KP_BAD_FRAMING;
        parts[i - 1] = kp_span_slice(payload, start, end);
        start = end;
    }
    if (start != payload.size)
        return KP_BAD_FRAMING;
    *buffer_count = offsets - least;
    return KP_OK;
}

static kp_status make_message(kp_span channel_name, const kp_span json[4], const kp_span *buffers,
                              size_t buffer_count, kp_message **out)
{
    kp_channel channel = KP_HEARTBEAT;
    if (!kp_channel_parse(channel_name, &channel) || channel == KP_HEARTBEAT)
        return KP_BAD_CHANNEL;
    kp_parts parts = {json[0], json[1], json[2], json[3], buffers, buffer_count};
    return kp_message_new(channel, &parts, out);
}

static kp_status decode_envelope(kp_span text, const kp_span *buffers, size_t buffer_count,
                                 kp_message **out)
{
    static const char *const members[] = {"channel", "header", "parent_header", "metadata",
                                          "content"};
    text = kp_json_trim(text);
    bool strict = false;
    kp_status status =
        kp_json_type_of(text) == KP_JSON_OBJECT ? kp_json_check(text, &strict) : KP_BAD_JSON;
    if (status)
        return status;
    kp_span found[5];
    kp_json_pick(text, members, 5, found);
    char channel[16] = "shell";
    if (found[0].size && kp_json_type_of(found[0]) != KP_JSON_NULL &&
        !kp_json_read_name(found[0], channel, sizeof channel))
        return KP_BAD_CHANNEL;
    return make_message(kp_span_of(channel), found + 1, buffers, buffer_count, out);
}

kp_status kp_framing_decode(kp_framing framing, kp_span payload, bool binary, kp_message **out)
{
    bool v1 = framing == KP_FRAMING_V1;
    if (!binary)
        return v1 ? KP_BAD_FRAMING : decode_envelope(payload, NULL, 0, out);
    kp_span parts[MAX_PARTS];
    size_t buffer_count = 0;
    kp_status status = read_parts(v1 ? &v1_layout : &legacy_layout, payload, parts, &buffer_count);
    if (status)
        return status;
    return v1 ? make_message(parts[0], parts + 1, parts + V1_FIXED_PARTS, buffer_count, out)
              : decode_envelope(parts[0], parts + 1, buffer_count, out);
}

static void add_pieces(kp_layout *out, const kp_span *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out->pieces[out->count++] = pieces[i];
        out->size += pieces[i].size;
    }
}

/* Starts the payload with the count and the offsets, given the sizes of the fixed parts. */
static void add_offsets(const layout *form, const kp_span *fixed, const kp_parts *parts,
                        kp_layout *out)
{
    size_t count = form->fixed_parts + parts->buffer_count, offsets = count + form->end_offsets;
    size_t offset = form->width * (offsets + 1);
    add_pieces(out, &(kp_span){out->offsets, offset}, 1);
    kp_number_put(out->offsets, offsets, form->width, form->order);
    for (size_t i = 0; i < offsets; i++) {
        kp_number_put(out->offsets + form->width * (i + 1), offset, form->width, form->order);
        if (i < form->fixed_parts)
            offset += fixed[i].size;
        else if (i < count)
            offset += parts->buffers[i - form->fixed_parts].size;
    }
}

static void lay_out_v1(const kp_message *message, kp_layout *out)
{
    const kp_parts *parts = &message->parts;
    const kp_span fixed[V1_FIXED_PARTS] = {kp_span_of(kp_channel_name(message->channel)),
                                           parts->header, parts->parent, parts->metadata,
                                           parts->content};
    add_offsets(&v1_layout, fixed, parts, out);
    add_pieces(out, fixed, V1_FIXED_PARTS);
}

static void lay_out_legacy(const kp_message *message, kp_layout *out)
{
    const kp_parts *parts = &message->parts;
    kp_span names[2];
    kp_json_pick(parts->header, (const char *const[]){"msg_id", "msg_type"}, 2, names);
    /* clang-format off */
    const kp_span envelope[] = {
        KP_SPAN("{\"header\":"), parts->header,
        KP_SPAN(",\"msg_id\":"), names[0],
        KP_SPAN(",\"msg_type\":"), names[1],
        KP_SPAN(",\"parent_header\":"), parts->parent,
        KP_SPAN(",\"metadata\":"), parts->metadata,
        KP_SPAN(",\"content\":"), parts->content,
        KP_SPAN(",\"channel\":\""), kp_span_of(kp_channel_name(message->channel)),
        parts->buffer_count ? KP_SPAN("\"}") : KP_SPAN("\",\"buffers\":[]}"),
    };
    /* clang-format on */
    _Static_assert(sizeof envelope + (1 + KP_MAX_BUFFERS) * sizeof(kp_span) <= sizeof out->pieces,
                   "the offsets, the envelope and the buffers fit");
    size_t count = sizeof envelope / sizeof *envelope;
    kp_span whole = {0};
    for (size_t i = 0; i < count; i++)
        whole.size += envelope[i].size;
    if (parts->buffer_count)
        add_offsets(&legacy_layout, &whole, parts, out);
    add_pieces(out, envelope, count);
}

kp_status kp_framing_lay_out(kp_framing framing, const kp_message *message, kp_layout *out)
{
    if (message->channel == KP_HEARTBEAT)
        return KP_BAD_CHANNEL;
    bool v1 = framing == KP_FRAMING_V1;
    out->size = out->count = 0;
    out->binary = v1 || message->parts.buffer_count;
    (v1 ? lay_out_v1 : lay_out_legacy)(message, out);
    add_pieces(out, message->parts.buffers, message->parts.buffer_count);
    return !v1 && out->binary && out->size > UINT32_MAX ? KP_TOO_LARGE : KP_OK;
}

kp_status kp_framing_encode(kp_framing framing, const kp_message *message, kp_buffer *out,
                            bool *binary)
{
    kp_layout payload;
    kp_status status = kp_framing_lay_out(framing, message, &payload);
    if (status)
        return status;
    if (!kp_buffer_reserve(out, payload.size))
        return out->status;
    for (size_t i = 0; i < payload.count; i++)
        kp_buffer_add(out, payload.pieces[i]);
    *binary = payload.binary;
    return KP_OK;
}
