#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/client/cli/display.h"
#include "gateway/client/cli/run.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/terminal.h"
#include "kernelproto/rawjson.h"

typedef struct {
    const gw_remote *remote;
    const char *session;
    char execution[KP_UUID_SIZE]; /* Of the running cell, until it is cancelled. */
    bool quiet, shows_output, in_line, failed;
    int64_t cells;
    kp_buffer *result;
    gw_error failure;
} watcher;

static int64_t number_in(kp_span event, const char *name)
{
    int64_t number = 0;
    kp_json_read_integer(kp_json_get(event, name), &number);
    return number;
}

static void print_string(kp_span string)
{
    kp_buffer_auto text = {0};
    kp_json_read_string(&text, string);
    gw_print_plain(stderr, kp_buffer_span(&text));
}

static void end_line(watcher *self)
{
    if (self->in_line)
        fputc('\n', stderr);
    self->in_line = false;
}

static void start_run(watcher *self, kp_span event)
{
    self->cells = number_in(event, "cells");
    kp_span warnings = kp_json_get(event, "warnings"), warning;
    for (size_t cursor = 0; kp_json_next(warnings, &cursor, NULL, &warning);) {
        fputs("cellgate run: ", stderr);
        print_string(warning);
        fputc('\n', stderr);
    }
}

static void start_cell(watcher *self, kp_span event)
{
    kp_json_read_name(kp_json_get(event, "execution"), self->execution, sizeof self->execution);
    if (self->quiet)
        return;
    end_line(self);
    fprintf(stderr, "[%" PRId64 "/%" PRId64 "] cell %" PRId64 ": ", number_in(event, "number"),
            self->cells, number_in(event, "cell") + 1);
    print_string(kp_json_get(event, "label"));
    self->in_line = true;
    if (self->shows_output)
        end_line(self);
}

static void end_cell(watcher *self, kp_span event)
{
    kp_span duration = kp_json_get(event, "duration_ms");
    if (!self->in_line || !duration.size)
        return;
    fputs("  (", stderr);
    print_string(kp_json_get(event, "status"));
    fprintf(stderr, ", %.1f s)", strtod(duration.data, NULL) / 1000);
    end_line(self);
}

static bool on_event(void *context, kp_span event)
{
    watcher *self = context;
    kp_span type = kp_json_get(event, "type");
    if (kp_json_is(type, "start"))
        start_run(self, event);
    else if (kp_json_is(type, "cell_start"))
        start_cell(self, event);
    else if (kp_json_is(type, "cell_end"))
        end_cell(self, event);
    else if (kp_json_is(type, "result"))
        kp_buffer_add(self->result, event);
    else if (kp_json_is(type, "failure"))
        self->failed = !gw_cli_event_fail(event, &self->failure);
    else if (self->shows_output) /* If nobody reads it any more, the run goes on. */
        self->shows_output = gw_display_event(&(gw_display){0}, event, &self->failure);
    return true;
}

static bool on_tick(void *context)
{
    watcher *self = context;
    if (gw_signals_count() && *self->execution) {
        gw_cli_cell_cancel(self->remote, self->session, self->execution);
        *self->execution = '\0';
    }
    return gw_signals_count() < 2;
}

bool gw_run_watch(const gw_arguments *arguments, const gw_remote *remote, const char *session,
                  kp_span request, kp_buffer *result, gw_error *error)
{
    watcher self = {.remote = remote,
                    .session = session,
                    .quiet = gw_argument(arguments, "quiet"),
                    .shows_output = gw_argument(arguments, "show-output"),
                    .result = result};
    const gw_call call = {.method = "POST",
                          .path = "/v1/notebooks/run",
                          .body = request,
                          .line = on_event,
                          .tick = on_tick,
                          .context = &self};
    if (gw_remote_call(remote, &call, error))
        gw_fail(error, 503, "unreachable", "the gateway ended the answer before the notebook");
    if (self.failed)
        *error = self.failure;
    end_line(&self);
    return result->size;
}
