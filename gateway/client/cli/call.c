/* One HTTP exchange of remote.h. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/client/cli/transfer.h"
#include "kernelproto/rawjson.h"

#define MAX_REFUSAL_BYTES ((size_t)64 << 10)
#define CHUNK_BYTES (256L << 10)

typedef struct {
    const gw_remote *remote;
    const gw_call *call;
    CURL *transfer;
    kp_buffer held; /* A refusal, or the start of a line. */
    gw_progress progress;
    gw_error *error;
    bool failed; /* The error is filled in. */
} exchange;

static unsigned status_of(const exchange *self)
{
    long status = 0;
    curl_easy_getinfo(self->transfer, CURLINFO_RESPONSE_CODE, &status);
    return (unsigned)status;
}

static bool abandon(exchange *self)
{
    self->failed = true;
    return gw_fail(self->error, 499, "abandoned", "stopped before the end");
}

static bool keep(exchange *self, kp_buffer *buffer, kp_span bytes)
{
    kp_buffer_add(buffer, bytes);
    return buffer->status == KP_OK ||
           gw_fail(self->error, 502, "too_large", "the gateway's answer is too large to hold");
}

static bool end_line(exchange *self)
{
    kp_span line = kp_buffer_span(&self->held);
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    bool wanted = line.size == 0 || self->call->line(self->call->context, line);
    kp_buffer_truncate(&self->held, 0);
    return wanted || abandon(self);
}

static bool split_lines(exchange *self, kp_span rest)
{
    for (const char *end; (end = memchr(rest.data, '\n', rest.size));) {
        size_t size = (size_t)(end - rest.data);
        if (!keep(self, &self->held, kp_span_slice(rest, 0, size)) || !end_line(self))
            return false;
        rest = kp_span_slice(rest, size + 1, rest.size);
    }
    return keep(self, &self->held, rest);
}

static bool save(exchange *self, kp_span rest)
{
    while (rest.size > 0) {
        ssize_t size = write(*self->call->download, rest.data, rest.size);
        if (size < 0 && errno != EINTR)
            return gw_fail(self->error, 500, "io_error", "cannot write the download: %m");
        rest = kp_span_slice(rest, size < 0 ? 0 : (size_t)size, rest.size);
    }
    return true;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    exchange *self = context;
    kp_span bytes = {data, one * size};
    if (status_of(self) / 100 != 2)
        kp_buffer_add(&self->held, kp_span_slice(bytes, 0, MAX_REFUSAL_BYTES - self->held.size));
    else if (self->call->line)
        self->failed = !split_lines(self, bytes);
    else if (self->call->download)
        self->failed = !save(self, bytes);
    else if (self->call->answer)
        self->failed = !keep(self, self->call->answer, bytes);
    return self->failed ? 0 : size;
}

static size_t on_header(char *data, size_t one, size_t size, void *context)
{
    const exchange *self = context;
    kp_span line = {data, one * size};
    const char *colon = memchr(line.data, ':', line.size);
    size_t at = colon ? (size_t)(colon - data) : 0;
    if (colon && self->call->header)
        self->call->header(self->call->context, kp_span_slice(line, 0, at),
                           kp_json_trim(kp_span_slice(line, at + 1, line.size)));
    return size;
}

/* The tick has the last word. Ctrl-C ends a pipe's writer too, and that is no end of the file. */
static bool await_upload(exchange *self)
{
    const gw_call *call = self->call;
    for (bool ready = !call->tick; !ready;) {
        ready = poll(&(struct pollfd){*call->upload, POLLIN, 0}, 1, GW_REMOTE_TICK_MS) > 0;
        if (!call->tick(call->context))
            return abandon(self);
    }
    return true;
}

static size_t on_upload(char *data, size_t one, size_t room, void *context)
{
    exchange *self = context;
    if (!await_upload(self))
        return CURL_READFUNC_ABORT;
    ssize_t size = read(*self->call->upload, data, one * room);
    if (size >= 0)
        return (size_t)size;
    self->failed = true;
    gw_fail(self->error, 500, "io_error", "cannot read the upload: %m");
    return CURL_READFUNC_ABORT;
}

static int on_progress(void *context, curl_off_t to_receive, curl_off_t received,
                       curl_off_t to_send, curl_off_t sent)
{
    exchange *self = context;
    if (self->call->upload)
        gw_progress_update(&self->progress, sent, to_send);
    else if (status_of(self) / 100 == 2)
        gw_progress_update(&self->progress, received, to_receive);
    return 0;
}

static struct curl_slist *make_headers(const exchange *self)
{
    const gw_call *call = self->call;
    const char *type =
        call->upload ? "Content-Type: application/octet-stream" : "Content-Type: application/json";
    struct curl_slist *headers = gw_must(curl_slist_append(NULL, type));
    bool accepts = false;
    for (const char *const *header = call->headers; header && *header; header++) {
        accepts |= !strncasecmp(*header, "Accept:", strlen("Accept:"));
        gw_must(curl_slist_append(headers, *header));
    }
    if (call->line && !accepts)
        gw_must(curl_slist_append(headers, "Accept: application/x-ndjson"));
    kp_buffer_auto authorization = {0};
    kp_buffer_format(&authorization, "Authorization: Bearer %s", gw_remote_token(self->remote));
    if (*gw_remote_token(self->remote))
        gw_must(curl_slist_append(headers, gw_must(authorization.data)));
    return headers;
}

static void set_body(exchange *self)
{
    const gw_call *call = self->call;
    struct stat file;
    if (call->upload) {
        curl_easy_setopt(self->transfer, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(self->transfer, CURLOPT_UPLOAD_BUFFERSIZE, CHUNK_BYTES);
        curl_easy_setopt(self->transfer, CURLOPT_READFUNCTION, on_upload);
        curl_easy_setopt(self->transfer, CURLOPT_READDATA, self);
        /* Files under /proc claim to be empty, so those go in chunks, as a pipe does. */
        if (fstat(*call->upload, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0)
            curl_easy_setopt(self->transfer, CURLOPT_INFILESIZE_LARGE,
                             (curl_off_t)(file.st_size - lseek(*call->upload, 0, SEEK_CUR)));
    } else if (call->body.size > 0 || call->method[0] == 'P') {
        curl_easy_setopt(self->transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body.size);
        curl_easy_setopt(self->transfer, CURLOPT_POSTFIELDS,
                         call->body.size ? call->body.data : "");
    }
}

static void configure(exchange *self, struct curl_slist *headers)
{
    CURL *transfer = self->transfer;
    set_body(self);
    curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, self->call->method);
    if (!strcmp(self->call->method, "HEAD"))
        curl_easy_setopt(transfer, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(transfer, CURLOPT_TIMEOUT, (long)self->call->timeout_s);
    curl_easy_setopt(transfer, CURLOPT_BUFFERSIZE, CHUNK_BYTES);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(transfer, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(transfer, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(transfer, CURLOPT_XFERINFODATA, self);
    curl_easy_setopt(transfer, CURLOPT_NOPROGRESS, (long)!self->call->progress);
}

static CURLcode perform(exchange *self)
{
    CURLM *driver = gw_must(curl_multi_init());
    curl_multi_add_handle(driver, self->transfer);
    int running = 1, waiting;
    while (curl_multi_perform(driver, &running) == CURLM_OK && running) {
        curl_multi_poll(driver, NULL, 0, GW_REMOTE_TICK_MS, NULL);
        if (self->call->tick && !self->call->tick(self->call->context)) {
            abandon(self);
            break;
        }
    }
    const CURLMsg *end = curl_multi_info_read(driver, &waiting);
    CURLcode code = end ? end->data.result : CURLE_RECV_ERROR;
    curl_multi_remove_handle(driver, self->transfer);
    curl_multi_cleanup(driver);
    return code;
}

static bool explain_refusal(const exchange *self, unsigned status)
{
    kp_span body = kp_json_trim(kp_buffer_span(&self->held));
    if (self->call->refusal)
        kp_buffer_add(self->call->refusal, body);
    kp_span inner = kp_json_get(body, "error");
    kp_buffer_auto message = {0};
    if (!kp_json_read_string(&message, kp_json_get(inner.size ? inner : body, "message")))
        return gw_fail(self->error, status, "refused",
                       "%s answered with HTTP %u. Check that it is a cellgate gateway",
                       gw_remote_url(self->remote), status);
    if (status == 401)
        return gw_fail(self->error, status, "refused", "%s %s. Set CELLGATE_TOKEN",
                       gw_remote_url(self->remote),
                       *gw_remote_token(self->remote) ? "refused the token" : "needs a token");
    return gw_fail(self->error, status, "refused", "%s", kp_buffer_span(&message).data);
}

static bool conclude(exchange *self, CURLcode code, const char *detail)
{
    if (self->failed)
        return false;
    /* A refusal may cut an upload short, and says more than the broken connection does. */
    if (status_of(self) >= 300)
        return explain_refusal(self, status_of(self));
    if (code != CURLE_OK)
        return gw_transfer_fail(self->remote, code, detail, self->error);
    return !self->call->line || end_line(self);
}

bool gw_remote_call(const gw_remote *remote, const gw_call *call, gw_error *error)
{
    char detail[CURL_ERROR_SIZE] = "";
    exchange self = {.remote = remote,
                     .call = call,
                     .transfer = gw_transfer_new(remote, call->path, detail),
                     .held = {.limit = GW_REMOTE_MAX_ANSWER_BYTES},
                     .progress = {.label = call->progress},
                     .error = error};
    if (call->answer && !call->answer->limit)
        call->answer->limit = GW_REMOTE_MAX_ANSWER_BYTES;
    struct curl_slist *headers = make_headers(&self);
    configure(&self, headers);
    bool succeeded = conclude(&self, perform(&self), detail);
    gw_progress_end(&self.progress);
    curl_easy_cleanup(self.transfer);
    curl_slist_free_all(headers);
    kp_buffer_release(&self.held);
    return succeeded;
}

bool gw_remote_json(const gw_remote *remote, const char *method, const char *path, kp_span body,
                    kp_buffer *answer, gw_error *error)
{
    const gw_call call = {.method = method, .path = path, .body = body, .answer = answer};
    return gw_remote_call(remote, &call, error);
}
