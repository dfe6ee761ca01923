/* A request's way from its first line to its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/net/http/internal.h"
#include "gateway/net/http/syntax.h"

/* An answer that comes before the body ends the connection. A body this small is waited for. */
#define SKIPPED_BODY_BYTES (64 << 10)

void *gw_exchange_begin(void *http, const char *target, struct MHD_Connection *handle)
{
    gw_request *request = gw_alloc(sizeof *request);
    request->http = http;
    request->gateway = request->http->gateway;
    request->started_us = gw_clock_us();
    request->target_has_nul =
        !gw_target_split(target ? target : "", &request->target_path, &request->query);
    request->path = kp_buffer_span(&request->target_path).data;
    gw_timer_init(&request->notice, request->gateway->loop, gw_exchange_notify, request);
    LIST_INSERT_HEAD(&request->http->requests, request, link);

    gw_connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    connection->request = request;
    connection->unread = true;
    request->connection = connection;
    return request;
}

static void drop_body(gw_request *request)
{
    if (request->http)
        request->http->body_bytes -= request->counted_bytes;
    request->counted_bytes = 0;
    kp_buffer_release(&request->body);
    kp_buffer_release(&request->repaired_body);
}

static void destroy(gw_request *request)
{
    drop_body(request);
    if (request->http)
        LIST_REMOVE(request, link);
    gw_timer_stop(&request->notice);
    gw_grant_stop(&request->grant);
    if (request->response)
        MHD_destroy_response(request->response);
    kp_buffer *buffers[] = {&request->target_path,    &request->query,
                            &request->headers,        &request->params,
                            &request->answer_headers, &request->stream.queue};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        kp_buffer_release(buffers[i]);
    free(request);
}

static void record(const gw_request *request)
{
    const char *door = request->door ? request->door->name : "http";
    gw_metrics_count(request->gateway->metrics, GW_COUNT_REQUESTS, door);
    gw_metrics_observe(request->gateway->metrics, GW_TIME_REQUEST, door,
                       gw_clock_us() - request->started_us);
    if (request->gateway->config->log_level > GW_LOG_DEBUG)
        return;
    char status[16];
    snprintf(status, sizeof status, "%u", request->status);
    /* Never the query, which may hold a token, nor a token that was given in place of its id. */
    const char *path = request->path && strstr(request->path, "/v1/tokens/")
                           ? "/v1/tokens/{token_id}"
                           : request->path;
    gw_log(GW_LOG_DEBUG, "http.request", "method", request->method, "path", path, "status", status,
           "tenant", request->caller.tenant, "peer", request->caller.peer);
}

void gw_exchange_release(gw_request *request)
{
    if (request->http)
        record(request);
    request->held = false;
    if (!request->connection) {
        destroy(request);
        return;
    }
    drop_body(request);
    gw_timer_stop(&request->notice);
    gw_grant_stop(&request->grant);
    gw_connection_watch_hangup(request->connection, false);
}

void gw_exchange_lose(gw_request *request)
{
    request->gone = true;
    if (request->held)
        gw_timer_start(&request->notice, 0);
}

void gw_exchange_notify(void *context)
{
    gw_request *request = context;
    gw_timer_stop(&request->notice);
    /* A pulled body that was all taken is sent, even if its connection has moved on since. */
    if (!request->gone || (request->stream.read && request->stream.emptied)) {
        if (request->gone)
            gw_timer_start(&request->notice, 0);
        bool drained = request->stream.emptied && gw_stream_queued(request) == 0;
        request->stream.emptied = false;
        if (drained && request->stream.drained)
            request->stream.drained(request->stream.context);
    } else if (request->upgrade.done) {
        gw_upgraded *done = request->upgrade.done;
        void *done_context = request->upgrade.context;
        request->upgrade.done = NULL;
        gw_exchange_release(request);
        done(done_context, NULL, (kp_span){0});
    } else if (request->on_gone && !request->gone_told) {
        request->gone_told = true;
        request->on_gone(request->gone_context);
    }
}

void gw_exchange_end(void *http, struct MHD_Connection *handle, void **context,
                     enum MHD_RequestTerminationCode code)
{
    (void)http, (void)handle, (void)code;
    gw_request *request = *context;
    *context = NULL;
    if (!request)
        return;
    gw_connection_vacate(request->connection);
    request->connection = NULL;
    if (request->held)
        gw_exchange_lose(request);
    else
        destroy(request);
}

/* The library's copy ends with the connection, and the door may need it for longer. */
static enum MHD_Result copy_header(void *headers, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    char *copy = gw_copy_text(value ? value : "");
    for (size_t size = strlen(copy); size && strchr(" \t", copy[size - 1]);)
        copy[--size] = '\0';
    gw_pairs_add(headers, name, copy);
    free(copy);
    return MHD_YES;
}

static void dispatch(gw_request *request)
{
    request->held = true;
    request->route->handle(request);
}

static bool is_upload(const gw_request *request)
{
    return request->route && request->route->flags & GW_ROUTE_UPLOAD;
}

static void take_head(gw_request *request, const char *method)
{
    gw_connection *connection = request->connection;
    request->stage = GW_STAGE_HEAD;
    snprintf(request->method, sizeof request->method, "%s", method);
    MHD_get_connection_values(connection->handle, MHD_HEADER_KIND, copy_header, &request->headers);
    if (!gw_admit(request))
        return;
    gw_connection_watch_hangup(connection, true);
    if (is_upload(request)) {
        /* It may be fed by a slow program. The library ends it if it is silent for too long. */
        gw_timer_stop(&connection->deadline);
        dispatch(request);
    } else {
        gw_connection_set_deadline(connection);
    }
}

static enum MHD_Result send_answer(gw_request *request)
{
    struct MHD_Response *response = request->response;
    if (!response)
        return MHD_NO;
    gw_timer_stop(&request->connection->deadline);
    if (request->upgrade.done && request->gateway->config->tls_cert)
        return gw_upgrade_take_tls(request) ? MHD_YES : MHD_NO;
    request->response = NULL;
    enum MHD_Result queued =
        MHD_queue_response(request->connection->handle, request->status, response);
    MHD_destroy_response(response);
    return queued;
}

static enum MHD_Result leave_head(gw_request *request)
{
    if (request->status && request->declared_size != 0 &&
        (request->declared_size < 0 || request->declared_size > SKIPPED_BODY_BYTES ||
         gw_request_header(request, "Expect")))
        return send_answer(request);
    /* Waiting here holds "100 Continue" back until the door wants the body. */
    if (!request->status && is_upload(request) && !request->upload.handlers)
        gw_connection_suspend(request->connection);
    else
        request->stage = GW_STAGE_BODY;
    return MHD_YES;
}

/* After an answer the rest is discarded: the library sends none in the middle of a body. */
static void take_body(gw_request *request, kp_span bytes)
{
    if (request->status)
        return;
    if (!is_upload(request)) {
        gw_admit_body(request, bytes);
        return;
    }
    kp_buffer_add(&request->body, bytes);
    if (!gw_upload_deliver(request))
        gw_connection_suspend(request->connection);
}

static enum MHD_Result finish_body(gw_request *request)
{
    bool first = request->stage != GW_STAGE_WHOLE;
    request->stage = GW_STAGE_WHOLE;
    request->connection->unread = false;
    gw_timer_stop(&request->connection->deadline);
    if (!request->status && is_upload(request))
        (void)gw_upload_deliver(request); /* Either way, only the answer is left to wait for. */
    else if (!request->status && first)
        dispatch(request);
    if (request->status)
        return send_answer(request);
    gw_connection_suspend(request->connection);
    return MHD_YES;
}

enum MHD_Result gw_exchange_step(void *http, struct MHD_Connection *handle, const char *url,
                                 const char *method, const char *version, const char *data,
                                 size_t *size, void **context)
{
    (void)http, (void)handle, (void)url, (void)version;
    gw_request *request = *context;
    if (!request || !request->connection->set)
        return MHD_NO;
    if (request->stage == GW_STAGE_NEW)
        take_head(request, method);
    if (request->stage == GW_STAGE_HEAD)
        return leave_head(request);
    if (*size == 0)
        return finish_body(request);
    take_body(request, (kp_span){data, *size});
    *size = 0;
    return MHD_YES;
}
