/* This uses wslay's frame layer. Its event layer checks text a byte at a time, copies each message
 * twice and queues pongs without limit. */
#include "gateway/net/websocket/reader.h"

#include <stdlib.h>
#include <string.h>
#include <wslay/wslay.h>

#include "gateway/base/memory.h"
#include "kernelproto/buffer.h"
#include "kernelproto/text.h"

#define MASK_BYTES 4
#define NO_MESSAGE WSLAY_CONTINUATION_FRAME

struct gw_reader {
    wslay_frame_context_ptr frames;
    kp_span *input;
    bool from_client;
    struct wslay_frame_iocb frame; /* The latest piece that wslay gave. */
    uint64_t frame_left;
    bool in_bulk;             /* The rest of the frame does not go through wslay. */
    uint8_t mask[MASK_BYTES]; /* In bulk, for the next bytes. */
    uint8_t opcode;           /* Of the message that is being gathered. */
    kp_buffer message, control;
};

static const gw_read more = {.kind = GW_READ_MORE};

static gw_read fault(gw_close_code code, const char *reason)
{
    return (gw_read){GW_READ_FAULT, kp_span_of(reason), code};
}

static ssize_t give_input(uint8_t *out, size_t room, int flags, void *context)
{
    (void)flags;
    kp_span *input = ((gw_reader *)context)->input, taken;
    if (!input->size || !kp_span_take(input, room < input->size ? room : input->size, &taken))
        return -1;
    memcpy(out, taken.data, taken.size);
    return (ssize_t)taken.size;
}

static void expect_header(gw_reader *reader)
{
    static const struct wslay_frame_callbacks callbacks = {.recv_callback = give_input};
    wslay_frame_context_free(reader->frames);
    if (wslay_frame_context_init(&reader->frames, &callbacks, reader) != 0)
        gw_must(NULL);
    reader->in_bulk = false;
}

gw_reader *gw_reader_new(bool from_client, size_t max_message_bytes)
{
    gw_reader *reader = gw_alloc(sizeof *reader);
    reader->from_client = from_client;
    reader->message.limit = max_message_bytes;
    reader->control.limit = GW_MAX_CONTROL_BYTES;
    expect_header(reader);
    return reader;
}

void gw_reader_destroy(gw_reader **reader_p)
{
    gw_reader *reader = *reader_p;
    if (!reader)
        return;
    wslay_frame_context_free(reader->frames);
    kp_buffer_release(&reader->message);
    kp_buffer_release(&reader->control);
    free(reader);
    *reader_p = NULL;
}

static bool is_control(const gw_reader *reader)
{
    return wslay_is_ctrl_frame(reader->frame.opcode);
}

static gw_read begin_frame(gw_reader *reader)
{
    const struct wslay_frame_iocb *frame = &reader->frame;
    reader->frame_left = frame->payload_length;
    if (frame->rsv || frame->mask != reader->from_client)
        return fault(GW_CLOSE_PROTOCOL_ERROR, "wrong mask or reserved bits");
    if (frame->opcode > (is_control(reader) ? WSLAY_PONG : WSLAY_BINARY_FRAME))
        return fault(GW_CLOSE_PROTOCOL_ERROR, "unknown opcode");
    if (is_control(reader)) {
        kp_buffer_truncate(&reader->control, 0);
        return more;
    }
    if ((frame->opcode == WSLAY_CONTINUATION_FRAME) == (reader->opcode == NO_MESSAGE))
        return fault(GW_CLOSE_PROTOCOL_ERROR, "fragments out of order");
    if (frame->payload_length > reader->message.limit - reader->message.size)
        return fault(GW_CLOSE_TOO_LARGE, "message larger than max_message_mb");
    if (frame->opcode != WSLAY_CONTINUATION_FRAME)
        reader->opcode = frame->opcode;
    return more;
}

/* RFC 6455 section 7.4, with the codes registered since. */
static bool may_be_sent(unsigned code)
{
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

static gw_read read_close(kp_span payload)
{
    if (!payload.size)
        return (gw_read){GW_READ_CLOSE, payload, GW_CLOSE_NO_CODE};
    kp_span bytes;
    unsigned code = 0;
    if (kp_span_take(&payload, 2, &bytes))
        code = (unsigned)(uint8_t)bytes.data[0] << 8 | (uint8_t)bytes.data[1];
    if (!may_be_sent(code))
        return fault(GW_CLOSE_PROTOCOL_ERROR, "invalid close code");
    if (!kp_text_is_utf8(payload))
        return fault(GW_CLOSE_BAD_PAYLOAD, "close reason is not UTF-8");
    return (gw_read){GW_READ_CLOSE, payload, code};
}

static gw_read end_message(gw_reader *reader, kp_span payload)
{
    if (reader->frame.opcode == WSLAY_PONG)
        return more;
    if (reader->frame.opcode == WSLAY_PING)
        return (gw_read){.kind = GW_READ_PING, .payload = payload};
    if (reader->frame.opcode == WSLAY_CONNECTION_CLOSE)
        return read_close(payload);
    /* Jupyter Server's gateway client sends a browser's binary messages as text. They begin with a
     * zero byte, which no JSON does. */
    bool text = reader->opcode == WSLAY_TEXT_FRAME && !(payload.size && payload.data[0] == '\0');
    reader->opcode = NO_MESSAGE;
    if (text && !kp_text_is_utf8(payload))
        return fault(GW_CLOSE_BAD_PAYLOAD, "text is not UTF-8");
    return (gw_read){.kind = text ? GW_READ_TEXT : GW_READ_BINARY, .payload = payload};
}

/* Accounts for `size` more bytes of the frame, which were added to `gathered`. */
static gw_read advance(gw_reader *reader, const kp_buffer *gathered, size_t size)
{
    if (gathered->status)
        return fault(GW_CLOSE_INTERNAL_ERROR, "out of memory");
    reader->frame_left -= size;
    if (reader->frame_left)
        return more;
    if (reader->in_bulk)
        expect_header(reader);
    return reader->frame.fin ? end_message(reader, kp_buffer_span(gathered)) : more;
}

/* wslay unmasks a byte at a time through 4 KiB, so the body of a long frame goes around it. It does
 * not tell the mask, but a piece that leaves its frame unfinished ends where the input now starts:
 * the mask is the difference between the two. */
static void begin_bulk(gw_reader *reader, kp_span piece)
{
    const char *masked = reader->input->data - MASK_BYTES;
    const char *plain = piece.data + piece.size - MASK_BYTES;
    for (size_t i = 0; i < MASK_BYTES; i++)
        reader->mask[i] = (uint8_t)(masked[i] ^ plain[i]);
    reader->in_bulk = true;
}

/* Leaves the mask turned for the bytes that follow. */
static void unmask(char *data, size_t size, uint8_t mask[MASK_BYTES])
{
    uint8_t twice[2 * MASK_BYTES];
    memcpy(mempcpy(twice, mask, MASK_BYTES), mask, MASK_BYTES);
    uint64_t wide_mask, word;
    memcpy(&wide_mask, twice, sizeof wide_mask);
    size_t at = 0;
    for (; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        word ^= wide_mask;
        memcpy(data + at, &word, sizeof word);
    }
    for (; at < size; at++)
        data[at] = (char)(data[at] ^ twice[at % MASK_BYTES]);
    memcpy(mask, twice + size % MASK_BYTES, MASK_BYTES);
}

static gw_read take_bulk(gw_reader *reader)
{
    kp_span piece = kp_span_slice(*reader->input, 0, reader->frame_left);
    *reader->input = kp_span_slice(*reader->input, piece.size, reader->input->size);
    kp_buffer *message = &reader->message;
    kp_buffer_add(message, piece);
    if (reader->from_client && !message->status)
        unmask(message->data + message->size - piece.size, piece.size, reader->mask);
    return advance(reader, message, piece.size);
}

static gw_read take_piece(gw_reader *reader)
{
    gw_read begun = reader->frame_left ? more : begin_frame(reader);
    if (begun.kind != GW_READ_MORE)
        return begun;
    kp_span piece = {(const char *)reader->frame.data, reader->frame.data_length};
    kp_buffer *gathered = is_control(reader) ? &reader->control : &reader->message;
    if (piece.size == reader->frame_left && reader->frame.fin && !gathered->size) {
        reader->frame_left = 0;
        return end_message(reader, piece);
    }
    if (piece.size < reader->frame_left && piece.size >= MASK_BYTES && !is_control(reader))
        begin_bulk(reader, piece);
    kp_buffer_add(gathered, piece);
    return advance(reader, gathered, piece.size);
}

gw_read gw_reader_next(gw_reader *reader, kp_span *input)
{
    if (reader->opcode == NO_MESSAGE)
        kp_buffer_release(&reader->message);
    reader->input = input;
    gw_read read = more;
    while (read.kind == GW_READ_MORE) {
        if (reader->in_bulk) {
            if (!input->size)
                break;
            read = take_bulk(reader);
            continue;
        }
        ssize_t result = wslay_frame_recv(reader->frames, &reader->frame);
        if (result >= 0)
            read = take_piece(reader);
        else if (result != WSLAY_ERR_WANT_READ)
            read = fault(GW_CLOSE_PROTOCOL_ERROR, "malformed frame");
        else if (!input->size)
            break;
    }
    return read;
}
