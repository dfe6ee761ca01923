/* libmicrohttpd's daemon, run from the gateway's loop. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"

/* Holds a request's head, and is the buffer that its body passes through. */
#define CONNECTION_BYTES ((size_t)64 << 10)
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
/* How long a gateway that stops waits for clients to take their last answers. */
#define FLUSH_MS 1000
#define FLUSH_STEP_MS 10

void gw_http_wake(gw_http *http)
{
    http->woken = true;
    gw_timer_start(&http->timer, 0);
}

static void run(void *context)
{
    gw_http *http = context;
    http->woken = false;
    (void)MHD_run(http->daemon); /* It fails only for a daemon with threads of its own. */
    if (http->woken)
        return;
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    if (MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES)
        gw_timer_start(&http->timer, (int64_t)timeout_ms);
    else
        gw_timer_stop(&http->timer);
}

static void run_ready(void *http, uint32_t events)
{
    (void)events;
    run(http);
}

/* Once it runs, the library only complains of what clients do, and may quote their tokens. */
__attribute__((format(printf, 2, 0))) static void log_library(void *context, const char *format,
                                                              va_list arguments)
{
    gw_http *http = context;
    char text[sizeof http->start_failure];
    vsnprintf(text, sizeof text, format, arguments);
    text[strcspn(text, "\n")] = '\0';
    if (!http->daemon && !*http->start_failure)
        memcpy(http->start_failure, text, sizeof text);
}

static bool start_daemon(gw_http *http, gw_error *error)
{
    const gw_config *config = http->gateway->config;
    struct MHD_OptionItem tls[] = {
        {config->tls_cert ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, config->tls_cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, config->tls_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     MHD_ALLOW_UPGRADE | MHD_USE_ERROR_LOG | (config->tls_cert ? MHD_USE_TLS : 0);
    // clang-format off
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, gw_exchange_step, http,
        MHD_OPTION_EXTERNAL_LOGGER, log_library, http,
        MHD_OPTION_NOTIFY_CONNECTION, gw_connection_notify, http,
        MHD_OPTION_URI_LOG_CALLBACK, gw_exchange_begin, http,
        MHD_OPTION_NOTIFY_COMPLETED, gw_exchange_end, http,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX, /* connection.c has the caps. */
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)ceil(config->client_timeout_s),
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
    if (!http->daemon && config->tls_cert)
        return gw_fail(error, 500, "cannot_listen",
                       "Cannot serve TLS (%s). tls_cert must be a certificate chain in PEM, and "
                       "tls_key its key, without a password.",
                       http->start_failure);
    if (!http->daemon)
        return gw_fail(error, 500, "cannot_listen", "Cannot serve HTTP: %s", http->start_failure);
    int fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int failure = gw_watch_start(&http->watch, http->gateway->loop, fd, EPOLLIN, run_ready, http);
    return failure == 0 ||
           gw_fail(error, 500, "cannot_listen", "Cannot serve HTTP: %s.", strerror(-failure));
}

static bool start_doors(gw_http *http, gw_error *error)
{
    size_t count = 0;
    while (http->doors[count])
        count++;
    http->door_states = gw_alloc((count + 1) * sizeof *http->door_states);
    for (size_t i = 0; i < count; http->doors_started = ++i)
        if (http->doors[i]->start &&
            !(http->door_states[i] = http->doors[i]->start(http->gateway, error)))
            return false;
    return true;
}

gw_http *gw_http_start(gw_gateway *gateway, const gw_door *const *doors, int listener,
                       gw_error *error)
{
    gw_http *http = gw_alloc(sizeof *http);
    http->gateway = gateway;
    http->doors = doors;
    TAILQ_INIT(&http->idle.members);
    TAILQ_INIT(&http->busy.members);
    gw_timer_init(&http->timer, gateway->loop, run, http);
    http->acceptor = gw_acceptor_start(http, listener, error);
    if (!http->acceptor || !start_daemon(http, error) || !start_doors(http, error))
        gw_http_destroy(&http);
    return http;
}

const char *gw_http_url(const gw_http *http)
{
    return http->url;
}

void gw_http_refuse(gw_http *http)
{
    http->refusing = true;
}

static bool has_unsent_answers(const gw_http *http)
{
    const gw_request *request;
    LIST_FOREACH (request, &http->requests, link)
        if (request->connection && request->status && !request->held &&
            request->stage == GW_STAGE_WHOLE && !request->connection->upgraded)
            return true;
    return false;
}

static void flush(gw_http *http)
{
    int64_t end_us = gw_clock_us() + FLUSH_MS * 1000;
    do
        (void)MHD_run_wait(http->daemon, FLUSH_STEP_MS); /* As in run. */
    while (has_unsent_answers(http) && gw_clock_us() < end_us);
}

/* A door's callback may end other requests too, so each search starts afresh. */
static void notify_doors(gw_http *http)
{
    for (gw_request *request = LIST_FIRST(&http->requests); request;) {
        if (gw_timer_is_running(&request->notice)) {
            gw_exchange_notify(request);
            request = LIST_FIRST(&http->requests);
        } else {
            request = LIST_NEXT(request, link);
        }
    }
}

/* Upgraded connections are left for their doors, which may have a last word to send. */
static void abandon_requests(gw_http *http)
{
    gw_request *request;
    LIST_FOREACH (request, &http->requests, link)
        if (request->connection && !request->connection->upgraded)
            gw_connection_cut(request->connection);
    run(http);
    notify_doors(http);
    gw_loop_finish_work(http->gateway->loop);
}

static void stop_daemon(gw_http *http)
{
    gw_http_refuse(http);
    gw_loop_finish_work(http->gateway->loop);
    flush(http);
    abandon_requests(http);
    for (size_t i = http->doors_started; i-- > 0;)
        if (http->doors[i]->stop)
            http->doors[i]->stop(http->door_states[i]);
    run(http);
    /* This resumes them too: the library aborts if it stops with a suspended connection. */
    gw_connections_cut_all(http);
    run(http);
    gw_watch_stop(&http->watch);
    MHD_stop_daemon(http->daemon);
}

void gw_http_destroy(gw_http **http_p)
{
    gw_http *http = *http_p;
    if (!http)
        return;
    gw_acceptor_destroy(&http->acceptor);
    if (http->daemon)
        stop_daemon(http);
    /* Whoever still holds one of these can answer it later, which only frees it. */
    for (gw_request *request; (request = LIST_FIRST(&http->requests));) {
        LIST_REMOVE(request, link);
        request->http = NULL;
    }
    gw_timer_stop(&http->timer);
    free((void *)http->door_states);
    free(http->url);
    free(http);
    *http_p = NULL;
}
