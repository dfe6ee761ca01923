#include "gateway/doors/common/transfer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/media.h"
#include "gateway/base/memory.h"
#include "gateway/doors/common/range.h"
#include "gateway/net/http/stream.h"
#include "kernelproto/text.h"

typedef struct {
    gw_request *request;
    gw_session *session; /* The download holds it. */
    gw_download *download;
    void (*on_folder)(gw_request *, gw_session *);
    bool streaming;
} sending;

/* Gives the request back, to be answered. */
static gw_request *stop_sending(sending *transfer)
{
    gw_request *request = transfer->request;
    gw_request_on_gone(request, NULL, NULL);
    gw_download_close(&transfer->download);
    free(transfer);
    return request;
}

static void send_failed(void *context, const gw_error *error)
{
    if (((sending *)context)->streaming)
        gw_stream_abort(stop_sending(context));
    else
        gw_answer_error(stop_sending(context), error);
}

static const gw_error client_gone = {400, "client_gone", 0, "The transfer was broken off."};

static void reader_gone(void *context)
{
    send_failed(context, &client_gone);
}

static size_t pull(void *context, char *out, size_t room)
{
    gw_download *download = ((sending *)context)->download;
    kp_span bytes = kp_span_slice(gw_download_peek(download), 0, room);
    memcpy(out, bytes.data, bytes.size);
    gw_download_advance(download, bytes.size);
    return bytes.size;
}

static void readable(void *context)
{
    gw_stream_wake(((sending *)context)->request);
}

static void sent(void *context)
{
    gw_stream_end(stop_sending(context), (kp_span){0});
}

/* The sandbox wrote the file, so a browser must never show it with this origin's authority.
 * The listener adds nosniff. */
static void mark_as_attachment(gw_request *request, const char *name)
{
    kp_buffer_auto text = {0};
    kp_buffer_auto header = {0};
    kp_text_repair(&text, kp_span_of(name));
    kp_buffer_add_text(&header, "attachment; filename*=UTF-8''");
    gw_percent_write(kp_buffer_span(&text).data, "", &header);
    gw_request_add_header(request, "Content-Disposition",
                          header.status == KP_OK ? header.data : "attachment");
    gw_request_add_header(request, "Content-Security-Policy", "sandbox; default-src 'none'");
}

static gw_range choose_range(gw_request *request, const char *tag, int64_t size)
{
    const char *condition = gw_request_header(request, "If-Range");
    bool current = !condition || strcmp(condition, tag) == 0;
    gw_range range =
        gw_range_parse(kp_span_of(current ? gw_request_header(request, "Range") : NULL), size);
    char text[80];
    if (range.kind == GW_RANGE_PART)
        snprintf(text, sizeof text, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, range.offset,
                 range.offset + range.size - 1, size);
    else
        snprintf(text, sizeof text, "bytes */%" PRId64, size);
    if (range.kind != GW_RANGE_WHOLE)
        gw_request_add_header(request, "Content-Range", text);
    return range;
}

static void send_folder(sending *transfer)
{
    sending was = *transfer;
    stop_sending(transfer);
    if (was.on_folder)
        was.on_folder(was.request, was.session);
    else
        gw_answer_fail(was.request, 409, "is_a_folder",
                       "That is a folder. Give the path of a file.");
}

static void opened(void *context, const sb_file *file)
{
    sending *transfer = context;
    gw_request *request = transfer->request;
    if (file->type == SB_FILE_FOLDER) {
        send_folder(transfer);
        return;
    }
    char tag[24];
    snprintf(tag, sizeof tag, "\"%016" PRIx64 "\"", file->version);
    gw_request_add_header(request, "ETag", tag);
    gw_request_add_header(request, "Accept-Ranges", "bytes");
    if (gw_request_header_has(request, "If-None-Match", tag)) {
        gw_answer_empty(stop_sending(transfer), 304);
        return;
    }
    int64_t size = file->size;
    gw_range range = choose_range(request, tag, size);
    if (range.kind == GW_RANGE_UNSATISFIABLE) {
        gw_answer_fail(stop_sending(transfer), 416, "invalid_range",
                       "The range lies outside the file, which has %" PRId64 " bytes.", size);
        return;
    }
    mark_as_attachment(request, file->name);
    if (strcmp(gw_request_method(request), "HEAD") != 0)
        gw_download_start(transfer->download, range.offset, range.size);
    transfer->streaming = true;
    gw_stream_pull(request, range.kind == GW_RANGE_PART ? 206 : 200, "application/octet-stream",
                   (uint64_t)range.size, pull, sent, transfer);
}

void gw_transfer_send(gw_request *request, gw_session *session, const char *path,
                      void (*on_folder)(gw_request *request, gw_session *session))
{
    static const gw_download_handlers handlers = {opened, readable, send_failed};
    sending *transfer = gw_alloc(sizeof *transfer);
    *transfer = (sending){.request = request, .session = session, .on_folder = on_folder};
    transfer->download =
        gw_download_open(session, gw_request_caller(request), path, &handlers, transfer);
    gw_request_on_gone(request, reader_gone, transfer);
}

typedef struct {
    gw_request *request;
    gw_intake *intake;
    void (*stored)(gw_request *, const sb_file *);
    bool started;
} receiving;

static void received(void *context, const sb_file *file, const gw_error *error)
{
    receiving *transfer = context;
    gw_request_on_gone(transfer->request, NULL, NULL);
    if (error)
        gw_answer_error(transfer->request, error);
    else
        transfer->stored(transfer->request, file);
    gw_intake_close(&transfer->intake);
    free(transfer);
}

static void writer_gone(void *context)
{
    received(context, NULL, &client_gone);
}

static void take_chunk(void *context, kp_buffer *chunk)
{
    receiving *transfer = context;
    if (!gw_intake_swap(transfer->intake, chunk))
        gw_upload_pause(transfer->request);
}

static void take_end(void *context)
{
    gw_intake_finish(((receiving *)context)->intake);
}

/* The body is asked for only now, so a client that waits for "100 Continue" sends none in vain. */
static void writable(void *context)
{
    static const gw_upload_handlers handlers = {take_chunk, take_end};
    receiving *transfer = context;
    if (transfer->started)
        gw_upload_resume(transfer->request);
    else
        gw_upload_start(transfer->request, &handlers, transfer);
    transfer->started = true;
}

void gw_transfer_receive(gw_request *request, gw_session *session, const char *path,
                         void (*stored)(gw_request *request, const sb_file *file))
{
    static const gw_intake_handlers handlers = {writable, received};
    receiving *transfer = gw_alloc(sizeof *transfer);
    *transfer = (receiving){.request = request, .stored = stored};
    transfer->intake = gw_intake_open(session, gw_request_caller(request), path,
                                      gw_upload_size(request), &handlers, transfer);
    gw_request_on_gone(request, writer_gone, transfer);
}
