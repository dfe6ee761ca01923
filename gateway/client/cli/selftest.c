#include "gateway/client/cli/selftest.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/embedded.h"
#include "gateway/client/cli/sessions.h"
#include "kernelproto/rawjson.h"

#define MAX_FLAGS 16

typedef struct {
    const gw_config *config;
    gw_embedded *gateway;
    gw_remote *remote;
    char session[KP_UUID_SIZE];
    bool is_python;
    int64_t cells;
    gw_error error;
} selftest;

typedef struct {
    char *items[MAX_FLAGS + 1];
    size_t count;
} flag_list;

__attribute__((format(printf, 2, 3))) static void add_flag(flag_list *flags, const char *format,
                                                           ...)
{
    va_list values;
    va_start(values, format);
    if (flags->count == MAX_FLAGS || vasprintf(&flags->items[flags->count++], format, values) < 0)
        abort();
    va_end(values);
}

/* The other settings are left out, so that it takes none of the real gateway's ports or files, and
 * runs none of its templates' code. */
static void list_flags(const gw_config *config, flag_list *flags)
{
    const gw_template_config *template = &config->templates[0];
    add_flag(flags, "--runtime=%s", config->runtime);
    add_flag(flags, "--start-timeout=%f", config->start_timeout_s);
    add_flag(flags, "--image=%s", template->image);
    add_flag(flags, "--log-level=error");
    add_flag(flags, "--memory-mb=%" PRId64, template->limits.memory_mb);
    add_flag(flags, "--cpus=%f", template->limits.cpus);
    add_flag(flags, "--processes=%" PRId64, template->limits.processes);
    add_flag(flags, "--disk-mb=%" PRId64, template->limits.disk_mb);
    if (template->kernel)
        add_flag(flags, "--kernel=%s", template->kernel);
    if (config->data_dir)
        add_flag(flags, "--data-dir=%s", config->data_dir);
    if (config->user)
        add_flag(flags, "--user=%s", config->user);
}

static bool start_gateway(selftest *self)
{
    flag_list flags = {0};
    list_flags(self->config, &flags);
    self->gateway = gw_embedded_start_with(flags.items, &self->error);
    while (flags.count)
        free(flags.items[--flags.count]);
    if (!self->gateway)
        return false;
    const gw_arguments address = {
        .given_count = 2, .given = {{"url", self->gateway->url}, {"token", self->gateway->token}}};
    self->remote = gw_remote_open(&address, GW_REMOTE_RUNNING, &self->error);
    return self->remote;
}

static bool start_sandbox(selftest *self)
{
    kp_buffer_auto session = {0}, list = {0};
    if (!gw_remote_json(self->remote, "POST", "/v1/sessions", KP_SPAN("{}"), &session,
                        &self->error) ||
        !gw_cli_session_id(kp_buffer_span(&session), self->session, &self->error) ||
        !gw_remote_json(self->remote, "GET", "/v1/templates", KP_SPAN(""), &list, &self->error))
        return false;
    kp_span templates = kp_json_get(kp_json_trim(kp_buffer_span(&list)), "templates"), first;
    self->is_python = kp_json_next(templates, &(size_t){0}, NULL, &first) &&
                      kp_json_is(kp_json_get(first, "language"), "python");
    return true;
}

static bool fail_cell(selftest *self, kp_span result, const char *what)
{
    kp_buffer_auto cause = {0};
    bool has_cause =
        kp_json_read_string(&cause, kp_json_get(kp_json_get(result, "error"), "evalue"));
    return gw_fail(&self->error, 500, "selftest_failed", "%s%s%s", what, has_cause ? ": " : "",
                   cause.data ? cause.data : "");
}

/* Each cell needs the state that the one before left. No code is valid in every language, so other
 * kernels get a cell that may fail, and show their state by their count of cells. */
static bool run_cell(selftest *self)
{
    const char *code = !self->is_python ? "42" : self->cells ? "answer" : "answer = 6 * 7; answer";
    kp_buffer_auto request = {0}, answer = {0};
    kp_buffer_format(&request, "{\"code\":\"%s\",\"timeout\":%f}", code,
                     self->config->start_timeout_s);
    if (!gw_cli_session_call(self->remote, "POST", self->session, "/execute",
                             kp_buffer_span(&request), &answer, &self->error))
        return false;
    kp_span result = kp_json_trim(kp_buffer_span(&answer)), status = kp_json_get(result, "status");
    if (kp_json_is_true(kp_json_get(result, "state_lost")))
        return fail_cell(self, result, "the kernel ended, and its variables were lost");
    if (!kp_json_is(status, "ok") && (self->is_python || !kp_json_is(status, "error")))
        return fail_cell(self, result, "the cell did not finish");
    int64_t count = 0;
    bool is_right = kp_json_read_integer(kp_json_get(result, "execution_count"), &count) &&
                    count > self->cells &&
                    (!self->is_python || kp_json_is(kp_json_get(result, "result"), "42"));
    self->cells = count;
    return is_right || fail_cell(self, result, "the cell gave a wrong result");
}

static bool act(selftest *self, const char *action)
{
    return gw_cli_session_call(self->remote, "POST", self->session, action, KP_SPAN("{}"), NULL,
                               &self->error);
}

static bool pause_and_resume(selftest *self)
{
    return act(self, "/pause") && act(self, "/resume") && run_cell(self);
}

static bool save(selftest *self)
{
    return act(self, "/hibernate");
}

static bool restore(selftest *self)
{
    return act(self, "/resume") && run_cell(self);
}

void gw_selftest_run(const gw_config *config, const sb_host *host, gw_selftest_report *report,
                     void *context)
{
    const struct {
        const char *name;
        bool (*run)(selftest *self);
        bool applies;
        const char *passed, *failed;
    } steps[] = {
        {"start gateway", start_gateway, true, "a temporary gateway listens",
         "a temporary gateway did not start"},
        {"start sandbox", start_sandbox, true, "its kernel answers", "a sandbox did not start"},
        {"run cell", run_cell, true, "the kernel ran a cell", "the kernel did not run a cell"},
        {"pause sandbox", pause_and_resume, host->cgroups.version != 0, "the kernel kept its state",
         "the sandbox was not paused and resumed"},
        {"save sandbox", save, host->checkpoints, "it was written to disk",
         "the sandbox was not saved"},
        {"restore sandbox", restore, host->checkpoints, "the kernel kept its state",
         "the sandbox was not restored"},
    };
    selftest self = {.config = config};
    bool passed = true;
    for (size_t i = 0; passed && i < sizeof steps / sizeof *steps; i++) {
        if (!steps[i].applies)
            continue;
        passed = steps[i].run(&self);
        char failure[sizeof self.error.message + 64];
        snprintf(failure, sizeof failure, "%s: %s", steps[i].failed, self.error.message);
        report(context, steps[i].name, passed, passed ? steps[i].passed : failure);
    }
    gw_remote_destroy(&self.remote);
    gw_embedded_stop(&self.gateway);
}
