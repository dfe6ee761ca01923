#include "gateway/doors/e2b/upload.h"

#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/transfer.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/doors/e2b/multipart.h"
#include "gateway/doors/e2b/path.h"
#include "gateway/net/http/stream.h"

#define MAX_FILES 10000
#define INFLATED_BYTES ((size_t)256 << 10)
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

/* A body that must be decoded. The request is paused whenever an intake is awaited, so `received`
 * does not move under `unread` and `unwritten`. */
typedef struct {
    gw_request *request;
    gw_session *session;
    kp_buffer received;
    kp_span unread, unwritten;
    bool ended;

    gw_multipart form;
    char *inflated; /* NULL for a form. */
    z_stream zlib;
    bool member_ended;

    gw_intake *intake;
    gw_e2b_path path;
    size_t files;
    kp_buffer written; /* The answer so far. */
} upload;

static void write_info(const char *path, kp_buffer *out)
{
    kp_buffer_add_text(out, out->size ? ",{\"type\":\"file\",\"name\":"
                                      : "[{\"type\":\"file\",\"name\":");
    kp_json_write_string(out, kp_span_of(strrchr(path, '/') + 1));
    kp_buffer_add_text(out, ",\"path\":");
    kp_json_write_string(out, kp_span_of(path));
    kp_buffer_add_text(out, "}");
}

static void finish(upload *self, const gw_error *error)
{
    kp_buffer_add_text(&self->written, self->written.size ? "]" : "[]");
    if (error)
        gw_answer_error(self->request, error);
    else
        gw_answer_json(self->request, 200, &self->written);
    gw_intake_close(&self->intake);
    gw_session_release(&self->session);
    if (self->inflated)
        inflateEnd(&self->zlib);
    free(self->inflated);
    kp_buffer_release(&self->received);
    kp_buffer_release(&self->written);
    free(self);
}

static void break_off(void *context)
{
    finish(context, &(const gw_error){
                        400, "invalid_request", 0,
                        "The body is cut short, or is not the form or gzip that its headers say."});
}

/* Tells of a gzip body as the multipart parser tells of a form with one file. */
static gw_part_event inflate_next(upload *self, kp_span *data)
{
    if (!self->intake)
        return self->files ? GW_PART_WAIT : GW_PART_BEGIN;
    for (;;) {
        if (self->member_ended && !self->unread.size)
            return self->ended ? GW_PART_END : GW_PART_WAIT;
        if (self->member_ended && inflateReset(&self->zlib) != Z_OK)
            return GW_PART_BAD;
        self->zlib.next_in = (const Bytef *)self->unread.data;
        self->zlib.avail_in = (uInt)self->unread.size;
        self->zlib.next_out = (Bytef *)self->inflated;
        self->zlib.avail_out = INFLATED_BYTES;
        int result = inflate(&self->zlib, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return result == Z_BUF_ERROR ? GW_PART_WAIT : GW_PART_BAD;
        self->member_ended = result == Z_STREAM_END;
        self->unread = (kp_span){(const char *)self->zlib.next_in, self->zlib.avail_in};
        *data = (kp_span){self->inflated, INFLATED_BYTES - self->zlib.avail_out};
        if (data->size)
            return GW_PART_DATA;
    }
}

static void pump(void *context);

static void stored(void *context, const sb_file *file, const gw_error *error)
{
    (void)file;
    upload *self = context;
    if (error) {
        finish(self, error);
        return;
    }
    write_info(self->path.text, &self->written);
    gw_intake_close(&self->intake);
    pump(self);
}

static void begin_file(upload *self)
{
    static const gw_intake_handlers handlers = {pump, stored};
    gw_error error;
    /* A path in the query wins, as it is what a signed URL covers. */
    const char *path = gw_request_query(self->request, "path");
    bool named_by_form = !path || !*path;
    if (++self->files > MAX_FILES)
        gw_fail(&error, 413, "too_large", "One request may hold %d files.", MAX_FILES);
    if (self->files > MAX_FILES ||
        !gw_e2b_path_make(named_by_form ? self->form.file_name : path, &self->path, &error))
        finish(self, &error);
    else
        self->intake = gw_intake_open(self->session, gw_request_caller(self->request),
                                      self->path.text, -1, &handlers, self);
}

static void await_bytes(upload *self)
{
    if (!self->ended)
        gw_upload_resume(self->request);
    else if (self->inflated ? !self->intake : self->form.state == GW_PAST_END)
        finish(self, NULL);
    else
        break_off(self);
}

/* False if the upload must now wait for the client or for the disk, or is over. */
static bool step(upload *self)
{
    kp_span data = KP_SPAN("");
    gw_part_event event = self->inflated ? inflate_next(self, &data)
                                         : gw_multipart_next(&self->form, &self->unread, &data);
    bool in_file = self->inflated || self->form.is_file;
    if (event == GW_PART_WAIT) {
        await_bytes(self);
    } else if (event == GW_PART_BAD) {
        break_off(self);
    } else if (!in_file || event == GW_PART_DATA) {
        self->unwritten = in_file ? data : KP_SPAN("");
        return true;
    } else if (event == GW_PART_BEGIN) {
        begin_file(self);
    } else {
        gw_intake_finish(self->intake);
    }
    return false;
}

static void pump(void *context)
{
    upload *self = context;
    do {
        size_t taken = self->unwritten.size ? gw_intake_write(self->intake, self->unwritten) : 0;
        self->unwritten = kp_span_slice(self->unwritten, taken, self->unwritten.size);
    } while (!self->unwritten.size && step(self));
}

static void take_chunk(void *context, kp_buffer *chunk)
{
    upload *self = context;
    kp_buffer_drop(&self->received, self->received.size - self->unread.size);
    kp_buffer_add(&self->received, kp_buffer_span(chunk));
    kp_buffer_truncate(chunk, 0);
    self->unread = kp_buffer_span(&self->received);
    gw_upload_pause(self->request);
    if (self->received.status == KP_OK)
        pump(self);
    else
        finish(self, &(const gw_error){503, "out_of_memory", 1, "The gateway is out of memory."});
}

static void take_end(void *context)
{
    ((upload *)context)->ended = true;
    pump(context);
}

static bool choose_decoder(upload *self, gw_error *error)
{
    bool gzip = gw_request_header_has(self->request, "Content-Encoding", "gzip");
    if (gw_request_header_has(self->request, "Content-Type", "multipart/form-data")) {
        if (gw_request_header(self->request, "Content-Encoding"))
            return gw_e2b_refuse(error, "compressed forms");
        return gw_multipart_begin(&self->form, gw_request_header(self->request, "Content-Type")) ||
               gw_fail(error, 400, "invalid_request", "The form needs a boundary of 1 to %d bytes.",
                       GW_MAX_BOUNDARY);
    }
    if (!gzip)
        return gw_e2b_refuse(error, "a Content-Encoding other than gzip");
    if (inflateInit2(&self->zlib, GZIP_WINDOW_BITS) != Z_OK)
        return gw_fail(error, 503, "out_of_memory", "The gateway is out of memory.");
    self->inflated = gw_alloc(INFLATED_BYTES);
    return true;
}

static void stored_plain(gw_request *request, const sb_file *file)
{
    (void)file;
    gw_error unused;
    gw_e2b_path path;
    (void)gw_e2b_path_make(gw_request_query(request, "path"), &path,
                           &unused); /* It passed before. */
    kp_buffer_auto body = {0};
    write_info(path.text, &body);
    kp_buffer_add_text(&body, "]");
    gw_answer_json(request, 200, &body);
}

void gw_e2b_upload(gw_request *request)
{
    static const gw_upload_handlers handlers = {take_chunk, take_end};
    gw_error error;
    gw_e2b_path path;
    gw_session *session = gw_e2b_sandbox(request, &error);
    if (!session || !gw_e2b_path_make(gw_request_query(request, "path"), &path, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    if (!gw_request_header_has(request, "Content-Type", "multipart/form-data") &&
        !gw_request_header(request, "Content-Encoding")) {
        gw_transfer_receive(request, session, path.text, stored_plain);
        return;
    }
    upload *self = gw_alloc(sizeof *self);
    self->request = request;
    self->session = gw_session_hold(session);
    self->unread = self->unwritten = KP_SPAN("");
    if (!choose_decoder(self, &error)) {
        finish(self, &error);
        return;
    }
    gw_request_on_gone(request, break_off, self);
    gw_upload_start(request, &handlers, self);
}
