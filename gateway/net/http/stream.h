/* Bodies that come or go piece by piece. */
#pragma once

#include "gateway/net/http/request.h"

#define GW_STREAM_QUEUE_BYTES ((size_t)16 << 20)
#define GW_UPLOAD_CHUNK_BYTES ((size_t)1 << 20)

/* Sends the status and the headers. From here on, the only answer is gw_stream_end or
 * gw_stream_abort. Writes of one turn of the loop go out together. */
void gw_stream_start(gw_request *request, unsigned status, const char *type);
/* Queues a copy, of any size. False, with nothing queued, if GW_STREAM_QUEUE_BYTES wait already or
 * the client has gone. */
bool gw_stream_write(gw_request *request, kp_span bytes);
/* The bytes that the client has yet to take. */
size_t gw_stream_queued(const gw_request *request);
/* `drained` is called from the loop each time that the queue has become empty. */
void gw_stream_on_drained(gw_request *request, void (*drained)(void *context), void *context);

/* As gw_stream_start, for a body of known size that is not queued. `read` fills the listener's own
 * buffer, and calls nothing here. When it gives zero it is left alone until gw_stream_wake. `sent`
 * is called from the loop once all is taken, or at once if none is wanted. End the stream then. */
void gw_stream_pull(gw_request *request, unsigned status, const char *type, uint64_t size,
                    size_t (*read)(void *context, char *out, size_t room),
                    void (*sent)(void *context), void *context);
void gw_stream_wake(gw_request *request);

/* `last`, which may be empty, is queued however much waits. */
void gw_stream_end(gw_request *request, kp_span last);
/* Cuts the connection, so that the client sees that the body is not whole. */
void gw_stream_abort(gw_request *request);

/* Either may pause the upload, or answer the request. Neither is called while it is paused, after
 * the answer or once the client has gone: learn of that with gw_request_on_gone. */
typedef struct {
    /* The next GW_UPLOAD_CHUNK_BYTES or so. To keep them without a copy, swap `*chunk` with a
     * buffer of your own, whose allocation is used again. */
    void (*data)(void *context, kp_buffer *chunk);
    /* The body has come whole. */
    void (*end)(void *context);
} gw_upload_handlers;

/* For a GW_ROUTE_UPLOAD route, whose body has no limit and waits until this is called, now or
 * later. `handlers` must be static. An answer may come at any time: the listener deals with the
 * rest of the body. */
void gw_upload_start(gw_request *request, const gw_upload_handlers *handlers, void *context);
/* Content-Length, or -1 for a chunked body. */
int64_t gw_upload_size(const gw_request *request);
/* Each may be called twice in a row. */
void gw_upload_pause(gw_request *request);
void gw_upload_resume(gw_request *request);
