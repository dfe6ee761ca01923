#include "gateway/net/http/stream.h"

#include <string.h>

#include "gateway/net/http/internal.h"

#define PULLED_BLOCK_BYTES ((size_t)256 << 10)
/* Only for HTTP/1.0: chunks pass through the connection's own buffer. */
#define CHUNKED_BLOCK_BYTES ((size_t)16 << 10)
#define KEPT_QUEUE_BYTES ((size_t)4 << 20)

size_t gw_stream_queued(const gw_request *request)
{
    return request->stream.queue.size - request->stream.sent;
}

static void note_emptied(gw_request *request)
{
    request->stream.emptied = true;
    if (request->held && request->stream.drained)
        gw_timer_start(&request->notice, 0);
}

static void mark_sent(gw_request *request, size_t size)
{
    kp_buffer *queue = &request->stream.queue;
    request->stream.sent += size;
    /* Moving what is left only when it is little keeps the cost linear. */
    if (gw_stream_queued(request) > request->stream.sent / 8)
        return;
    kp_buffer_drop(queue, request->stream.sent);
    request->stream.sent = 0;
    if (queue->size)
        return;
    if (queue->capacity > KEPT_QUEUE_BYTES)
        kp_buffer_release(queue);
    note_emptied(request);
}

static ssize_t read_queue(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    gw_request *request = context;
    size_t size = gw_stream_queued(request) < room ? gw_stream_queued(request) : room;
    if (request->gone || request->stream.queue.status != KP_OK)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size) {
        memcpy(out, request->stream.queue.data + request->stream.sent, size);
        mark_sent(request, size);
        return (ssize_t)size;
    }
    if (request->stream.ended)
        return request->stream.aborted ? MHD_CONTENT_READER_END_WITH_ERROR
                                       : MHD_CONTENT_READER_END_OF_STREAM;
    gw_connection_suspend(request->connection);
    return 0;
}

void gw_stream_start(gw_request *request, unsigned status, const char *type)
{
    request->stream.queue.limit = SIZE_MAX / 4; /* gw_stream_write has the real one. */
    gw_respond(request, status, type,
               MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, CHUNKED_BLOCK_BYTES, read_queue,
                                                 request, NULL));
}

static ssize_t pull(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    gw_request *request = context;
    if (request->gone || request->stream.ended)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = request->stream.read(request->stream.context, out, room);
    request->stream.unpulled -= size;
    if (!request->stream.unpulled)
        note_emptied(request);
    else if (!size)
        gw_connection_suspend(request->connection);
    return (ssize_t)size;
}

void gw_stream_pull(gw_request *request, unsigned status, const char *type, uint64_t size,
                    size_t (*read)(void *context, char *out, size_t room),
                    void (*sent)(void *context), void *context)
{
    request->stream.read = read;
    request->stream.unpulled = strcmp(request->method, "HEAD") == 0 ? 0 : size;
    gw_stream_on_drained(request, sent, context);
    gw_respond(request, status, type,
               MHD_create_response_from_callback(size, PULLED_BLOCK_BYTES, pull, request, NULL));
    if (!request->stream.unpulled)
        note_emptied(request);
}

void gw_stream_wake(gw_request *request)
{
    gw_connection_resume(request->connection);
}

bool gw_stream_write(gw_request *request, kp_span bytes)
{
    if (request->gone || gw_stream_queued(request) >= GW_STREAM_QUEUE_BYTES)
        return false;
    kp_buffer_add(&request->stream.queue, bytes);
    gw_connection_resume(request->connection);
    return request->stream.queue.status == KP_OK;
}

void gw_stream_on_drained(gw_request *request, void (*drained)(void *context), void *context)
{
    request->stream.drained = drained;
    request->stream.context = context;
}

void gw_stream_end(gw_request *request, kp_span last)
{
    if (!request->gone)
        kp_buffer_add(&request->stream.queue, last);
    request->stream.ended = true;
    gw_connection_resume(request->connection);
    gw_exchange_release(request);
}

void gw_stream_abort(gw_request *request)
{
    request->stream.aborted = true;
    gw_stream_end(request, (kp_span){0});
}

static bool wants_upload(const gw_request *request)
{
    return !request->status && !request->gone && !request->upload.paused;
}

/* The next chunk is gathered while the door is busy with the last one. */
bool gw_upload_deliver(gw_request *request)
{
    kp_buffer *chunk = &request->body;
    bool whole = request->stage == GW_STAGE_WHOLE;
    if (chunk->status != KP_OK) {
        gw_connection_cut(request->connection);
        return true;
    }
    if (!whole && chunk->size < GW_UPLOAD_CHUNK_BYTES)
        return true;
    if (!wants_upload(request))
        return false;
    if (chunk->size) {
        request->upload.handlers->data(request->upload.context, chunk);
        kp_buffer_truncate(chunk, 0);
    }
    if (whole && wants_upload(request) && !request->upload.ended) {
        request->upload.ended = true;
        request->upload.handlers->end(request->upload.context);
    }
    return true;
}

void gw_upload_start(gw_request *request, const gw_upload_handlers *handlers, void *context)
{
    request->upload.handlers = handlers;
    request->upload.context = context;
    gw_connection_resume(request->connection);
}

int64_t gw_upload_size(const gw_request *request)
{
    return request->declared_size;
}

void gw_upload_pause(gw_request *request)
{
    request->upload.paused = true;
}

void gw_upload_resume(gw_request *request)
{
    request->upload.paused = false;
    gw_connection_resume(request->connection);
}
