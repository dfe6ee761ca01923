#include "kernelproto/zmtp.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "kernelproto/number.h"
#include "kernelproto/wire.h"

enum { MORE = 1, LONG = 2, COMMAND = 4 };
enum { GREETING_BYTES = 64, MECHANISM_AT = 12, MECHANISM_BYTES = 20, MAX_FRAME_HEADER_BYTES = 9 };
enum { PING_TTL_BYTES = 2, MAX_PING_CONTEXT_BYTES = 16 };

/* An allocation up to this size serves the next message too. */
#define KEPT_BYTES ((size_t)64 << 10)

static const char greeting[GREETING_BYTES] = "\xFF\0\0\0\0\0\0\0\x01\x7F\x03\0NULL";

static void write_frame_header(kp_buffer *out, unsigned flags, size_t size)
{
    char header[MAX_FRAME_HEADER_BYTES];
    size_t width = size > UINT8_MAX ? 8 : 1;
    header[0] = (char)(width > 1 ? flags | LONG : flags);
    kp_number_put(header + 1, size, width, KP_BIG_ENDIAN);
    kp_buffer_add(out, (kp_span){header, 1 + width});
}

/* A name goes after a length of one byte, and a property's value after one of four. */
static void write_counted(kp_buffer *out, size_t width, kp_span bytes)
{
    kp_number_write(out, bytes.size, width, KP_BIG_ENDIAN);
    kp_buffer_add(out, bytes);
}

static bool take_counted(kp_span *rest, size_t width, kp_span *out)
{
    kp_span length;
    return kp_span_take(rest, width, &length) &&
           kp_span_take(rest, kp_number_read(length.data, width, KP_BIG_ENDIAN), out);
}

static void write_command(kp_buffer *out, kp_span name, kp_span data)
{
    write_frame_header(out, COMMAND, 1 + name.size + data.size);
    write_counted(out, 1, name);
    kp_buffer_add(out, data);
}

void kp_zmtp_write_opening(kp_buffer *out, kp_zmtp_role role, kp_span identity)
{
    static const char *const socket_types[] = {[KP_ZMTP_DEALER] = "DEALER",
                                               [KP_ZMTP_SUB] = "SUB",
                                               [KP_ZMTP_ROUTER] = "ROUTER",
                                               [KP_ZMTP_XPUB] = "XPUB"};
    kp_buffer_auto properties = {0};
    write_counted(&properties, 1, KP_SPAN("Socket-Type"));
    write_counted(&properties, 4, kp_span_of(socket_types[role]));
    write_counted(&properties, 1, KP_SPAN("Identity"));
    write_counted(&properties, 4, identity);
    kp_buffer_fail(out, identity.size > UINT8_MAX ? KP_TOO_LARGE : properties.status);
    kp_buffer_add(out, (kp_span){greeting, sizeof greeting});
    write_command(out, KP_SPAN("READY"), kp_buffer_span(&properties));
}

void kp_zmtp_write_frame_header(kp_buffer *out, size_t size, bool more)
{
    write_frame_header(out, more ? MORE : 0, size);
}

void kp_zmtp_write_message(kp_buffer *out, const kp_span *frames, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += frames[i].size + (frames[i].size > UINT8_MAX ? MAX_FRAME_HEADER_BYTES : 2);
    /* All or nothing: a part of a message would spoil the connection. */
    if (!kp_buffer_reserve(out, size))
        return;
    for (size_t i = 0; i < count; i++) {
        write_frame_header(out, i + 1 < count ? MORE : 0, frames[i].size);
        kp_buffer_add(out, frames[i]);
    }
}

typedef enum { IN_GREETING, IN_HEADER, IN_BODY, DELIVERED } reader_state;

struct kp_zmtp_reader {
    reader_state state;
    kp_status failure;
    bool ready, owes_subscription, owes_pong;
    char pending[GREETING_BYTES]; /* The greeting or frame header so far. */
    size_t pending_size;
    unsigned flags;      /* Of the current frame. */
    uint64_t frame_left; /* Its bytes that are still to come. */
    size_t frame_start;  /* Where it begins in `bytes`. */
    size_t limit;
    size_t total;      /* Bytes of the message so far, kept or not. */
    kp_buffer bytes;   /* The frames, end to end. */
    kp_buffer frames;  /* An array of kp_span. `bytes` moves, so pointers are set last. */
    kp_buffer command; /* Apart from `bytes`, since a PING may come between two frames. */
    char ping_context[MAX_PING_CONTEXT_BYTES];
    size_t ping_context_size;
    char identity[UINT8_MAX];
    size_t identity_size;
};

kp_zmtp_reader *kp_zmtp_reader_new(size_t limit)
{
    kp_zmtp_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->bytes.limit = reader->limit = limit;
    reader->frames.limit = KP_MAX_FRAMES * sizeof(kp_span);
    reader->command.limit = KP_ZMTP_MAX_COMMAND_BYTES;
    return reader;
}

void kp_zmtp_reader_destroy(kp_zmtp_reader **reader_p)
{
    if (!*reader_p)
        return;
    kp_buffer_release(&(*reader_p)->bytes);
    kp_buffer_release(&(*reader_p)->frames);
    kp_buffer_release(&(*reader_p)->command);
    free(*reader_p);
    *reader_p = NULL;
}

bool kp_zmtp_reader_ready(const kp_zmtp_reader *reader)
{
    return reader->ready;
}

kp_span kp_zmtp_reader_identity(const kp_zmtp_reader *reader)
{
    return (kp_span){reader->identity, reader->identity_size};
}

size_t kp_zmtp_reader_size(const kp_zmtp_reader *reader)
{
    return reader->total;
}

void kp_zmtp_write_due(kp_zmtp_reader *reader, kp_buffer *out)
{
    /* In version 3.0 a subscription is a message: a byte of 1, and then the prefix. */
    if (reader->owes_subscription)
        kp_zmtp_write_message(out, &KP_SPAN("\x01"), 1);
    if (reader->owes_pong)
        write_command(out, KP_SPAN("PONG"),
                      (kp_span){reader->ping_context, reader->ping_context_size});
    reader->owes_subscription = reader->owes_pong = false;
}

static bool is_property(kp_span name, const char *wanted)
{
    return name.size == strlen(wanted) && !strncasecmp(name.data, wanted, name.size);
}

static kp_status take_ready(kp_zmtp_reader *reader, kp_span properties)
{
    bool publisher = false;
    for (kp_span name, value; properties.size;) {
        if (!take_counted(&properties, 1, &name) || !take_counted(&properties, 4, &value))
            return KP_BAD_FRAMING;
        if (is_property(name, "Socket-Type"))
            publisher = kp_span_is(value, "PUB") || kp_span_is(value, "XPUB");
        if (!is_property(name, "Identity"))
            continue;
        if (value.size > sizeof reader->identity)
            return KP_BAD_FRAMING;
        memcpy(reader->identity, value.data, value.size);
        reader->identity_size = value.size;
    }
    reader->ready = true;
    reader->owes_subscription = publisher;
    return KP_OK;
}

static kp_status take_command(kp_zmtp_reader *reader)
{
    kp_span data = kp_buffer_span(&reader->command), name;
    if (!take_counted(&data, 1, &name))
        return KP_BAD_FRAMING;
    if (kp_span_is(name, "ERROR"))
        return KP_PEER_REFUSED;
    if (kp_span_is(name, "READY"))
        return reader->ready ? KP_BAD_FRAMING : take_ready(reader, data);
    /* PING belongs to version 3.1 (RFC 37), but libzmq sends it to a peer of 3.0 as well. */
    if (reader->ready && kp_span_is(name, "PING")) {
        data = kp_span_slice(data, PING_TTL_BYTES, PING_TTL_BYTES + MAX_PING_CONTEXT_BYTES);
        memcpy(reader->ping_context, data.data, data.size);
        reader->ping_context_size = data.size;
        reader->owes_pong = true;
    }
    return reader->ready ? KP_OK : KP_BAD_FRAMING;
}

/* Moves input to `pending`, and says whether that now holds `size` bytes. */
static bool gather(kp_zmtp_reader *reader, kp_span *input, size_t size)
{
    size_t count = MIN(input->size, size - reader->pending_size);
    memcpy(reader->pending + reader->pending_size, input->data, count);
    reader->pending_size += count;
    *input = (kp_span){input->data + count, input->size - count};
    return reader->pending_size == size;
}

static kp_status read_greeting(kp_zmtp_reader *reader, kp_span *input)
{
    bool whole = gather(reader, input, GREETING_BYTES);
    const unsigned char *peer = (const unsigned char *)reader->pending;
    /* An older peer never sends 64 bytes, so the signature and version are judged as they come. */
    if (peer[0] != 0xFF || (reader->pending_size > 9 && !(peer[9] & 1)) ||
        (reader->pending_size > 10 && peer[10] < 3))
        return KP_BAD_FRAMING;
    if (!whole)
        return KP_OK;
    if (memcmp(peer + MECHANISM_AT, greeting + MECHANISM_AT, MECHANISM_BYTES) != 0)
        return KP_BAD_FRAMING;
    reader->pending_size = 0;
    reader->state = IN_HEADER;
    return KP_OK;
}

static kp_status end_frame(kp_zmtp_reader *reader)
{
    reader->state = IN_HEADER;
    if (reader->flags & COMMAND) {
        kp_status status = take_command(reader);
        kp_buffer_release(&reader->command);
        return status;
    }
    kp_span frame = {.size = reader->bytes.size - reader->frame_start};
    kp_buffer_add(&reader->frames, (kp_span){(const char *)&frame, sizeof frame});
    if (!(reader->flags & MORE))
        reader->state = DELIVERED;
    return reader->frames.status;
}

static kp_status read_header(kp_zmtp_reader *reader, kp_span *input)
{
    unsigned flags = (unsigned char)(reader->pending_size ? reader->pending[0] : input->data[0]);
    bool command = flags & COMMAND;
    if (flags > (MORE | LONG | COMMAND) || (command ? (flags & MORE) != 0 : !reader->ready))
        return KP_BAD_FRAMING;
    size_t width = flags & LONG ? 8 : 1;
    if (!gather(reader, input, 1 + width))
        return KP_OK;
    uint64_t size = kp_number_read(reader->pending + 1, width, KP_BIG_ENDIAN);
    if (size > INT64_MAX)
        return KP_BAD_FRAMING;
    if (command ? size > KP_ZMTP_MAX_COMMAND_BYTES : reader->frames.size == reader->frames.limit)
        return KP_TOO_LARGE;
    reader->pending_size = 0;
    reader->flags = flags;
    reader->frame_left = size;
    reader->frame_start = reader->bytes.size;
    reader->state = IN_BODY;
    return size ? KP_OK : end_frame(reader);
}

static kp_status read_body(kp_zmtp_reader *reader, kp_span *input)
{
    kp_span piece = kp_span_slice(*input, 0, reader->frame_left);
    *input = kp_span_slice(*input, piece.size, input->size);
    reader->frame_left -= piece.size;
    kp_buffer *store = &reader->command;
    if (!(reader->flags & COMMAND)) {
        store = &reader->bytes;
        reader->total += piece.size;
        piece.size = MIN(piece.size, reader->limit - store->size);
    }
    kp_buffer_add(store, piece);
    return store->status || reader->frame_left ? store->status : end_frame(reader);
}

static kp_zmtp_message deliver(kp_zmtp_reader *reader)
{
    kp_span *frames = (kp_span *)reader->frames.data;
    size_t count = reader->frames.size / sizeof *frames;
    const char *next = kp_buffer_span(&reader->bytes).data;
    for (size_t i = 0; i < count; i++) {
        frames[i].data = next;
        next += frames[i].size;
    }
    return (kp_zmtp_message){frames, count, reader->total > reader->limit ? reader->total : 0};
}

static void forget_message(kp_zmtp_reader *reader)
{
    if (reader->bytes.capacity > KEPT_BYTES)
        kp_buffer_release(&reader->bytes);
    kp_buffer_truncate(&reader->bytes, 0);
    kp_buffer_truncate(&reader->frames, 0);
    reader->total = 0;
    reader->state = IN_HEADER;
}

kp_status kp_zmtp_read(kp_zmtp_reader *reader, kp_span *input, kp_zmtp_message *out)
{
    if (reader->state == DELIVERED)
        forget_message(reader);
    while (!reader->failure && input->size) {
        if (reader->state == IN_GREETING)
            reader->failure = read_greeting(reader, input);
        else if (reader->state == IN_HEADER)
            reader->failure = read_header(reader, input);
        else
            reader->failure = read_body(reader, input);
        if (!reader->failure && reader->state == DELIVERED) {
            *out = deliver(reader);
            return KP_OK;
        }
    }
    return reader->failure ? reader->failure : KP_AGAIN;
}
