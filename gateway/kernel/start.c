/* From a launched sandbox to a kernel that is ready: connect, change the key, wait until iopub is
 * known to work, and run the seed. Then tailor it for its session. */
#include <errno.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/config.h"
#include "gateway/kernel/parts.h"
#include "kernelproto/connection.h"
#include "sandbox/smallfile.h"

#define KEY_BYTES 32
/* A kernel that may be busy is taken to be so if it has not answered by then. */
#define IMPATIENCE_MS 1000
#define QUOTED_CAUSE_BYTES 1000

static bool has(const gw_kernel *self, const char *trait)
{
    return json_is_true(json_object_get(self->imprint, trait));
}

static void make_key(gw_kernel *self)
{
    unsigned char secret[KEY_BYTES];
    char key[2 * KEY_BYTES + 1];
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(key, sizeof key, secret, sizeof secret);
    json_object_set_new(self->imprint, "key", json_string(key));
}

static void expect_answer(gw_kernel *self)
{
    int64_t limit_ms = (int64_t)(self->kernels->gateway->config->start_timeout_s * 1000);
    if (limit_ms > 0)
        gw_kernel_set_deadline(self, limit_ms, "the kernel did not answer within start_timeout");
}

void gw_kernel_report_ready(gw_kernel *kernel)
{
    kernel->started = true;
    gw_timer_stop(&kernel->promotion);
    gw_timer_stop(&kernel->impatience);
    gw_kernel_set_deadline(kernel, 0, NULL);
    kernel->handlers->ready(kernel->context);
}

/* Ends the kernel unless the reply says ok. */
static bool succeeded(gw_kernel *self, const kp_message *reply, const char *what)
{
    kp_span content = reply->parts.content;
    if (kp_json_is(kp_json_get(content, "status"), "ok"))
        return true;
    kp_buffer_auto cause = {0};
    if (kp_json_read_string(&cause, kp_json_get(content, "ename")))
        kp_buffer_add_text(&cause, ": ");
    (void)kp_json_read_string(&cause, kp_json_get(content, "evalue")); /* It may give none. */
    gw_kernel_die(self, "%s failed: %.*s", what, QUOTED_CAUSE_BYTES, kp_buffer_span(&cause).data);
    return false;
}

static void adopt(gw_kernel *self, const json_t *env, bool fresh, gw_kernel_answered *then)
{
    json_auto_t *content = json_pack("{sO so sf sb}", "key", json_object_get(self->imprint, "key"),
                                     "env", env ? json_copy((json_t *)env) : json_object(), "cpus",
                                     self->request.limits.cpus, "fresh", fresh);
    gw_kernel_ask(self, KP_CONTROL, "cellgate_adopt_request", content, then);
}

static void run_code(gw_kernel *self, const char *code, bool silent, gw_kernel_answered *then)
{
    json_auto_t *content =
        json_pack("{ss sb sb s{} sb}", "code", code, "silent", silent, "store_history", !silent,
                  "user_expressions", "allow_stdin", false);
    gw_kernel_ask(self, KP_SHELL, "execute_request", content, then);
}

static void forgotten(gw_kernel *self, const kp_message *reply)
{
    if (succeeded(self, reply, "preparing the kernel"))
        gw_kernel_probe(self, gw_kernel_report_ready);
}

/* A restored kernel pays for the first touch of each page, and a new one for its first imports. */
static void rehearse(gw_kernel *self, const kp_message *reply)
{
    (void)reply;
    if (self->rehearsals-- > 0)
        run_code(self, "1 + 1", false, rehearse);
    else
        adopt(self, NULL, true, forgotten);
}

static void sow(gw_kernel *self, const kp_message *reply)
{
    if (reply && !succeeded(self, reply, "the template's seed code"))
        return;
    const char *code = json_string_value(json_array_get(self->seed, self->seeded++));
    if (code)
        run_code(self, code, true, sow);
    else if (self->rehearsals && has(self, "agent"))
        rehearse(self, NULL);
    else
        gw_kernel_report_ready(self);
}

static void settled(gw_kernel *self)
{
    kp_signer_destroy(&self->old_signer);
    if (!self->started)
        sow(self, NULL);
    else if (self->handlers->settled)
        self->handlers->settled(self->context);
}

static void lose_patience(void *context)
{
    if (gw_kernel_is_alive(context))
        gw_kernel_report_ready(context);
}

static void adopted(gw_kernel *self, const kp_message *reply)
{
    if (succeeded(self, reply, "preparing the kernel"))
        gw_kernel_probe(self, settled);
}

static void connected(gw_kernel *kernel)
{
    if (has(kernel, "agent") && (kernel->copy || kernel->argv)) {
        if (kernel->copy)
            make_key(kernel);
        /* Named again, the variables that it booted with are not taken for thread counts to size.
         */
        json_auto_t *env = kernel->argv ? gw_kernel_variables(kernel) : NULL;
        adopt(kernel, env, kernel->fresh, adopted);
        gw_kernel_use_key(kernel, sb_json_text(kernel->imprint, "key"));
        return;
    }
    gw_kernel_probe(kernel, settled);
}

void gw_kernel_greeted(gw_kernel *kernel)
{
    const gw_kernel_socket *sockets = kernel->sockets;
    bool all = gw_kernel_is_connected(kernel);
    /* Python itself serves our launcher's other two, which code that holds its lock prevents. */
    bool enough =
        all || (has(kernel, "agent") && sockets[KP_CONTROL].ready && sockets[KP_STDIN].ready);
    if (enough && kernel->may_be_busy && !kernel->started)
        gw_timer_start(&kernel->impatience, IMPATIENCE_MS);
    if (all)
        connected(kernel);
}

static void program_started(gw_kernel *self, int result, kp_span text)
{
    (void)text;
    if (result < 0)
        gw_kernel_die(self, "the kernel could not be started: %s", strerror(-result));
}

static void start_program(gw_kernel *self)
{
    bool tcp = has(self, "tcp");
    kp_connection connection = {.scheme = "hmac-sha256"};
    snprintf(connection.transport, sizeof connection.transport, tcp ? "tcp" : "ipc");
    snprintf(connection.ip, sizeof connection.ip, tcp ? "127.0.0.1" : GW_KERNEL_IPC);
    for (int i = 0; i < KP_CHANNELS; i++)
        connection.ports[i] = (uint16_t)((tcp ? GW_KERNEL_TCP_PORT : 1) + i);
    kp_buffer_add_text(&connection.key, sb_json_text(self->imprint, "key"));
    kp_buffer_auto words = {.limit = SB_MAX_ARGUMENT_BYTES};
    kp_connection_write(&connection, self->request.template_name, &words);
    kp_connection_release(&connection);
    gw_words_add(&words, "");
    json_auto_t *env = gw_must(json_copy(json_object_get(self->imprint, "env")));
    /* Our launcher takes this out again, so that no other program gets it. */
    if (has(self, "agent"))
        json_object_set_new(
            env, "LD_PRELOAD",
            json_sprintf(SB_GUEST_ASSETS "/pid.so %s", sb_json_text(env, "LD_PRELOAD")));
    gw_words_add_program(&words, SB_GUEST_WORKSPACE, self->argv, env);
    if (words.status == KP_OK)
        gw_kernel_call(self, SB_SERVICE_KERNEL, kp_buffer_span(&words), program_started);
    else
        program_started(self, -E2BIG, (kp_span){0});
}

static void fail_launch(gw_kernel *self, const gw_error *error)
{
    gw_error why = *error;
    if (!strcmp(error->code, "memory_too_small"))
        gw_fail(&why, error->status, error->code,
                "out of memory: limit %lld MB, and the kernel needs more from its start",
                (long long)self->request.limits.memory_mb);
    gw_kernel_fail(self, &why);
}

void gw_kernel_launched(void *context, sb_answer *answer, const gw_error *error)
{
    gw_kernel *self = context;
    if (!gw_kernel_let_go(self))
        return;
    if (error) {
        self->dead = !strcmp(error->code, "sandbox_gone");
        fail_launch(self, error);
        return;
    }
    self->cgroup = sb_cgroup_from_json(answer->body);
    for (int role = 0; role < SB_FDS; role++) {
        self->launched.fds[role] = answer->fds[role];
        answer->fds[role] = -1;
    }
    self->frozen = self->request.operation == SB_ATTACH && self->cgroup.version;
    int result = gw_kernel_freeze(self, false);
    if (result < 0)
        gw_kernel_die(self, "cannot thaw the sandbox: %s", strerror(-result));
    if (gw_kernel_is_alive(self) && self->handlers->launched)
        self->handlers->launched(self->context);
    if (!gw_kernel_is_alive(self))
        return;
    if (self->argv)
        make_key(self);
    gw_kernel_use_key(self, sb_json_text(self->imprint, "key"));
    expect_answer(self);
    gw_kernel_open_stream(self);
    if (self->argv)
        start_program(self);
    gw_timer_init(&self->impatience, self->kernels->gateway->loop, lose_patience, self);
    gw_kernel_connect(self);
}

static void tailored(gw_kernel *self)
{
    if (--self->tailoring == 0 && gw_kernel_is_alive(self))
        gw_kernel_report_ready(self);
}

static void processes_limited(gw_kernel *self, int result, kp_span text)
{
    (void)text;
    /* A snapshot with a lower limit keeps that one. */
    if (result < 0 && result != -EPERM)
        gw_kernel_die(self, "cannot limit the sandbox's processes: %s", strerror(-result));
    tailored(self);
}

static void variables_set(gw_kernel *self, const kp_message *reply)
{
    if (succeeded(self, reply, "setting the variables"))
        tailored(self);
}

/* Attaching again has the launcher set the limits of the cgroup and of the volume. */
static void limits_set(void *context, sb_answer *answer, const gw_error *error)
{
    (void)answer;
    gw_kernel *self = context;
    if (gw_kernel_let_go(self) && error)
        fail_launch(self, error);
    tailored(self);
}

/* A new object of those that it was not given before. A copy's code may have changed the others. */
static json_t *note_variables(gw_kernel *self, const json_t *env)
{
    json_t *known = json_object_get(self->imprint, "env"), *news = json_object(), *value;
    const char *name;
    json_object_foreach ((json_t *)env, name, value) {
        if (!json_equal(value, json_object_get(known, name)))
            json_object_set(news, name, value);
    }
    json_object_update(known, news);
    return news;
}

void gw_kernel_tailor(gw_kernel *kernel, const sb_limits *limits, const json_t *env)
{
    sb_limits old = kernel->request.limits;
    kernel->request.limits = *limits;
    int result = gw_kernel_freeze(kernel, false);
    if (result == 0 && (kernel->request.flags & SB_BACKGROUND))
        result = sb_cgroup_set_background(&kernel->cgroup, false);
    if (result < 0)
        gw_kernel_die(kernel, "cannot thaw the sandbox: %s", strerror(-result));
    expect_answer(kernel);
    kernel->tailoring = 1;
    bool claims =
        kernel->kernels->host->runtime->claims_spares && (kernel->request.flags & SB_BACKGROUND);
    if (claims || old.memory_mb != limits->memory_mb || old.cpus != limits->cpus ||
        old.processes != limits->processes || old.disk_mb != limits->disk_mb) {
        sb_request request = {.operation = SB_ATTACH, .flags = SB_CLAIM, .limits = *limits};
        gw_id_copy(request.volume, kernel->request.volume);
        gw_id_copy(request.sandbox, kernel->request.sandbox);
        kernel->tailoring++;
        kernel->holds++;
        gw_launcher_call(kernel->kernels->launcher, &request, limits_set, kernel);
    }
    json_auto_t *news = note_variables(kernel, env);
    if (has(kernel, "agent") && (json_object_size(news) || old.cpus != limits->cpus)) {
        kernel->tailoring++;
        adopt(kernel, news, false, variables_set);
    }
    char most[32];
    int size = snprintf(most, sizeof most, "%lld", (long long)limits->processes);
    gw_kernel_call(kernel, SB_SERVICE_LIMIT, (kp_span){most, (size_t)size + 1}, processes_limited);
}
