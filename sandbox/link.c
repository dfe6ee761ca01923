#include "sandbox/link.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* What an earlier conversation can have left in the pipe and in the init. */
#define MAX_STALE_BYTES ((size_t)4 << 20)
/* Data waits in its channel once this much is framed, so that other frames need not wait long. */
#define OUTPUT_HIGH_WATER ((size_t)128 << 10)
#define MAX_OUTPUT_BYTES ((size_t)16 << 20)
#define KEPT_QUEUE_BYTES ((size_t)16 << 10)

typedef struct {
    char *data;
    size_t start, end, capacity;
} byte_queue;

struct sb_channel {
    TAILQ_ENTRY(sb_channel) entry;
    sb_link *link;
    uint32_t id;
    const sb_channel_handlers *handlers;
    void *context;
    byte_queue queue;
    uint32_t credit; /* What we may still send. */
    uint32_t owed;   /* Received and not yet credited. */
    bool held, ending, blocked;
};

struct sb_link {
    const sb_link_handlers *handlers;
    void *context;
    TAILQ_HEAD(, sb_channel) channels;
    size_t channel_count, queued, stale;
    uint32_t last_id;
    byte_queue input, output;
    char nonce[SB_NONCE_BYTES];
    bool welcomed;
    int error;
};

static const sb_channel_handlers no_handlers;

static size_t queue_size(const byte_queue *queue)
{
    return queue->end - queue->start;
}

/* Room for `size` more bytes, which count as added. */
static char *queue_extend(byte_queue *queue, size_t size)
{
    size_t held = queue_size(queue);
    if (!queue->data || size > queue->capacity - queue->end) {
        size_t capacity = held + held / 2 + size + 1024;
        char *data = malloc(capacity);
        if (!data)
            return NULL;
        if (queue->data)
            memcpy(data, queue->data + queue->start, held);
        free(queue->data);
        *queue = (byte_queue){data, 0, held, capacity};
    }
    queue->end += size;
    return queue->data + queue->end - size;
}

static void queue_drop(byte_queue *queue, size_t size)
{
    queue->start += size;
    if (queue->start < queue->end)
        return;
    queue->start = queue->end = 0;
    if (queue->capacity > KEPT_QUEUE_BYTES) {
        free(queue->data);
        *queue = (byte_queue){0};
    }
}

static void send_frame(sb_link *link, sb_frame frame, const void *payload)
{
    bool was_empty = queue_size(&link->output) == 0;
    bool fits = !link->error && queue_size(&link->output) < MAX_OUTPUT_BYTES;
    char *out = fits ? queue_extend(&link->output, frame.size + SB_FRAME_OVERHEAD) : NULL;
    if (!out) {
        link->error = link->error ? link->error : -ENOMEM;
        return;
    }
    memcpy(out, &frame, sizeof frame);
    if (frame.size)
        memcpy(out + sizeof frame, payload, frame.size);
    out[sizeof frame + frame.size] = (char)SB_FRAME_TRAILER;
    if (was_empty)
        link->handlers->writable(link->context);
}

sb_link *sb_link_new(const sb_link_handlers *handlers, void *context)
{
    sb_link *link = calloc(1, sizeof *link);
    char *padding = link ? queue_extend(&link->output, SB_FRAME_MAX_BYTES) : NULL;
    if (!padding) {
        free(link);
        return NULL;
    }
    memset(padding, 0, SB_FRAME_MAX_BYTES);
    link->handlers = handlers;
    link->context = context;
    TAILQ_INIT(&link->channels);
    randombytes_buf(link->nonce, sizeof link->nonce);
    send_frame(link, (sb_frame){SB_FRAME_HELLO, 0, SB_NONCE_BYTES, SB_STREAM_VERSION}, link->nonce);
    return link;
}

static sb_channel *add_channel(sb_link *link, uint32_t id)
{
    sb_channel *channel =
        link->error || link->channel_count >= SB_MAX_CHANNELS ? NULL : malloc(sizeof *channel);
    if (!channel)
        return NULL;
    *channel =
        (sb_channel){.link = link, .id = id, .handlers = &no_handlers, .credit = SB_WINDOW_BYTES};
    TAILQ_INSERT_TAIL(&link->channels, channel, entry);
    link->channel_count++;
    return channel;
}

static void remove_channel(sb_link *link, sb_channel *channel)
{
    TAILQ_REMOVE(&link->channels, channel, entry);
    link->channel_count--;
    link->queued -= queue_size(&channel->queue);
    free(channel->queue.data);
    free(channel);
}

static void report_closed(sb_link *link, sb_channel *channel, int result, const char *text,
                          size_t size)
{
    const sb_channel_handlers *handlers = channel->handlers;
    void *context = channel->context;
    remove_channel(link, channel);
    if (handlers->closed)
        handlers->closed(context, result, text, size);
}

void sb_link_destroy(sb_link **link_p)
{
    sb_link *link = *link_p;
    if (!link)
        return;
    *link_p = NULL;
    link->error = -EPIPE;
    while (!TAILQ_EMPTY(&link->channels))
        report_closed(link, TAILQ_FIRST(&link->channels), -EPIPE, "", 0);
    free(link->input.data);
    free(link->output.data);
    free(link);
}

/* Frames as much of the data as the window and the output allow, and says how much that was. */
static size_t frame_data(sb_channel *channel, const char *data, size_t size)
{
    size_t done = 0;
    while (done < size && channel->credit > 0 && !channel->link->error &&
           queue_size(&channel->link->output) < OUTPUT_HIGH_WATER) {
        size_t part = size - done < channel->credit ? size - done : channel->credit;
        part = part < SB_FRAME_MAX_PAYLOAD ? part : SB_FRAME_MAX_PAYLOAD;
        send_frame(channel->link, (sb_frame){SB_FRAME_DATA, 0, (uint16_t)part, channel->id},
                   data + done);
        channel->credit -= (uint32_t)part;
        done += part;
    }
    return done;
}

static void pump_channel(sb_channel *channel)
{
    byte_queue *queue = &channel->queue;
    if (queue_size(queue) > 0) {
        size_t done = frame_data(channel, queue->data + queue->start, queue_size(queue));
        channel->link->queued -= done;
        queue_drop(queue, done);
    }
    if (channel->ending && queue_size(queue) == 0) {
        channel->ending = false;
        send_frame(channel->link, (sb_frame){SB_FRAME_END, 0, 0, channel->id}, "");
    }
}

static void pump(sb_link *link)
{
    sb_channel *channel, *served = NULL;
    size_t queued = link->queued;
    TAILQ_FOREACH (channel, &link->channels, entry) {
        pump_channel(channel);
        if (!served && link->queued < queued)
            served = channel;
    }
    /* Channels take turns, or a long transfer would keep all later ones waiting. */
    if (served) {
        TAILQ_REMOVE(&link->channels, served, entry);
        TAILQ_INSERT_TAIL(&link->channels, served, entry);
    }
    /* A handler may close any channel, so the search starts again after each. */
    for (channel = TAILQ_FIRST(&link->channels); channel;) {
        if (!channel->blocked || queue_size(&channel->queue) > 0) {
            channel = TAILQ_NEXT(channel, entry);
            continue;
        }
        channel->blocked = false;
        if (channel->handlers->drained)
            channel->handlers->drained(channel->context);
        channel = TAILQ_FIRST(&link->channels);
    }
}

static void grant(sb_channel *channel)
{
    if (channel->held || channel->owed < SB_WINDOW_BYTES / 4)
        return;
    send_frame(channel->link, (sb_frame){SB_FRAME_CREDIT, 0, sizeof channel->owed, channel->id},
               &channel->owed);
    channel->owed = 0;
}

static int accept_channel(sb_link *link, sb_frame frame)
{
    if (frame.detail != SB_SERVICE_EGRESS || !(frame.channel & SB_CHANNEL_FROM_INIT))
        return -EPROTO;
    sb_channel *channel = add_channel(link, frame.channel);
    if (channel)
        link->handlers->accepted(link->context, channel);
    else
        send_frame(link, (sb_frame){SB_FRAME_CLOSE, 0, 0, frame.channel}, "");
    return 0;
}

static int handle_frame(sb_link *link, sb_frame frame, const char *payload)
{
    sb_channel *channel;
    TAILQ_FOREACH (channel, &link->channels, entry)
        if (channel->id == frame.channel)
            break;
    if (frame.type == SB_FRAME_OPEN)
        return channel ? -EPROTO : accept_channel(link, frame);
    if (frame.type == SB_FRAME_DATA) {
        /* Frames for a channel that we have closed may still be on their way. */
        if (!channel)
            return 0;
        if (frame.size > SB_WINDOW_BYTES - channel->owed)
            return -EPROTO;
        channel->owed += frame.size;
        grant(channel);
        if (channel->handlers->data)
            channel->handlers->data(channel->context, payload, frame.size, frame.detail != 0);
        return 0;
    }
    int32_t number;
    if (frame.size < sizeof number)
        return -EPROTO;
    memcpy(&number, payload, sizeof number);
    const char *text = payload + sizeof number;
    if (frame.type == SB_FRAME_KERNEL_EXIT) {
        link->handlers->kernel_exited(link->context, number, text, frame.size - sizeof number);
    } else if (frame.type != SB_FRAME_CLOSE && frame.type != SB_FRAME_CREDIT) {
        return -EPROTO;
    } else if (channel && frame.type == SB_FRAME_CLOSE) {
        report_closed(link, channel, number, text, frame.size - sizeof number);
    } else if (channel) {
        if (number < 0 || (uint32_t)number > SB_WINDOW_BYTES - channel->credit)
            return -EPROTO;
        channel->credit += (uint32_t)number;
        pump(link);
    }
    return 0;
}

/* Skips up to and over the WELCOME that has our nonce. Returns the bytes that are done with. */
static size_t find_welcome(sb_link *link, const char *data, size_t size)
{
    const size_t whole = SB_NONCE_BYTES + SB_FRAME_OVERHEAD;
    if (size < whole)
        return 0;
    const char *nonce =
        memmem(data + sizeof(sb_frame), size - SB_FRAME_OVERHEAD, link->nonce, SB_NONCE_BYTES);
    if (!nonce) {
        link->stale += size - whole;
        if (link->stale > MAX_STALE_BYTES)
            link->error = -EPROTO;
        return size - whole;
    }
    sb_frame frame;
    memcpy(&frame, nonce - sizeof frame, sizeof frame);
    if (frame.type != SB_FRAME_WELCOME || frame.channel < 1 || frame.channel > SB_STREAM_VERSION) {
        link->error = -EPROTO;
        return 0;
    }
    link->welcomed = true;
    link->handlers->welcomed(link->context);
    return (size_t)(nonce - data) + SB_NONCE_BYTES + 1;
}

static size_t parse(sb_link *link, const char *data, size_t size)
{
    size_t done = link->welcomed ? 0 : find_welcome(link, data, size);
    while (link->welcomed && !link->error && size - done >= sizeof(sb_frame)) {
        sb_frame frame;
        memcpy(&frame, data + done, sizeof frame);
        const char *payload = data + done + sizeof frame;
        int result = -EPROTO;
        if (frame.size <= SB_FRAME_MAX_PAYLOAD) {
            if (size - done < frame.size + SB_FRAME_OVERHEAD)
                break;
            if ((uint8_t)payload[frame.size] == SB_FRAME_TRAILER)
                result = handle_frame(link, frame, payload);
            done += frame.size + SB_FRAME_OVERHEAD;
        }
        if (result < 0)
            link->error = result;
    }
    return done;
}

int sb_link_receive(sb_link *link, const char *data, size_t size)
{
    bool continued = queue_size(&link->input) > 0;
    size_t done = continued || link->error ? 0 : parse(link, data, size);
    if (done == size || link->error)
        return link->error;
    char *kept = queue_extend(&link->input, size - done);
    if (!kept)
        return link->error = -ENOMEM;
    memcpy(kept, data + done, size - done);
    if (continued)
        queue_drop(&link->input,
                   parse(link, link->input.data + link->input.start, queue_size(&link->input)));
    return link->error;
}

size_t sb_link_output(const sb_link *link, const char **data)
{
    *data = link->output.data ? link->output.data + link->output.start : "";
    return queue_size(&link->output);
}

void sb_link_sent(sb_link *link, size_t size)
{
    queue_drop(&link->output, size);
    pump(link);
}

const char *sb_link_nonce(const sb_link *link)
{
    return link->nonce;
}

sb_channel *sb_channel_reserve(sb_link *link, const sb_channel_handlers *handlers, void *context)
{
    sb_channel *channel =
        link->last_id + 1 == SB_CHANNEL_FROM_INIT ? NULL : add_channel(link, ++link->last_id);
    if (!channel)
        return NULL;
    sb_channel_bind(channel, handlers, context);
    channel->credit = 0;
    return channel;
}

uint32_t sb_channel_id(const sb_channel *channel)
{
    return channel->id;
}

sb_channel *sb_channel_open(sb_link *link, sb_service service, const char *arguments, size_t size,
                            const sb_channel_handlers *handlers, void *context)
{
    sb_channel *channel =
        size > SB_MAX_ARGUMENT_BYTES ? NULL : sb_channel_reserve(link, handlers, context);
    if (!channel)
        return NULL;
    channel->credit = SB_WINDOW_BYTES;
    for (; size > SB_FRAME_MAX_PAYLOAD; size -= SB_FRAME_MAX_PAYLOAD) {
        send_frame(link, (sb_frame){SB_FRAME_ARGUMENTS, 0, SB_FRAME_MAX_PAYLOAD, 0}, arguments);
        arguments += SB_FRAME_MAX_PAYLOAD;
    }
    send_frame(link, (sb_frame){SB_FRAME_OPEN, (uint8_t)service, (uint16_t)size, channel->id},
               arguments);
    return channel;
}

void sb_channel_bind(sb_channel *channel, const sb_channel_handlers *handlers, void *context)
{
    channel->handlers = handlers ? handlers : &no_handlers;
    channel->context = context;
}

int sb_channel_write(sb_channel *channel, const void *data, size_t size)
{
    sb_link *link = channel->link;
    if (size > SB_LINK_MAX_QUEUED - link->queued)
        return -ENOBUFS;
    size_t done = queue_size(&channel->queue) == 0 ? frame_data(channel, data, size) : 0;
    if (done == size)
        return 0;
    char *rest = queue_extend(&channel->queue, size - done);
    if (!rest) {
        link->error = -ENOMEM; /* A part has gone out, and the rest never will. */
        return -ENOBUFS;
    }
    memcpy(rest, (const char *)data + done, size - done);
    link->queued += size - done;
    channel->blocked = true;
    return 0;
}

size_t sb_channel_queued(const sb_channel *channel)
{
    return queue_size(&channel->queue);
}

void sb_channel_end(sb_channel *channel)
{
    channel->ending = true;
    pump_channel(channel);
}

void sb_channel_signal(sb_channel *channel, int signal_number)
{
    send_frame(channel->link, (sb_frame){SB_FRAME_SIGNAL, (uint8_t)signal_number, 0, channel->id},
               "");
}

void sb_channel_acknowledge(sb_channel *channel, uint64_t count)
{
    send_frame(channel->link, (sb_frame){SB_FRAME_ACK, 0, sizeof count, channel->id}, &count);
}

void sb_channel_hold(sb_channel *channel, bool held)
{
    channel->held = held;
    grant(channel);
}

void sb_channel_close(sb_channel **channel_p)
{
    sb_channel *channel = *channel_p;
    if (!channel)
        return;
    *channel_p = NULL;
    send_frame(channel->link, (sb_frame){SB_FRAME_CLOSE, 0, 0, channel->id}, "");
    remove_channel(channel->link, channel);
}
