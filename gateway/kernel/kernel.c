/* A kernel's beginning and end. Both ends happen in a timer, so no handler finds its stack gone. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/kernel/parts.h"

/* The kernel's exit handlers get two seconds of this. */
#define EXIT_GRACE_MS 5000
/* On a machine with no time to spare, a kernel in the background gets its fair share after this. */
#define PROMOTION_MS 1500
#define REHEARSALS 2

bool gw_kernel_is_alive(const gw_kernel *kernel)
{
    return kernel->handlers && !kernel->why;
}

bool gw_kernel_is_ending(const gw_kernel *kernel)
{
    return kernel->why || kernel->exiting;
}

void gw_kernel_fail(gw_kernel *kernel, const gw_error *why)
{
    if (!gw_kernel_is_alive(kernel))
        return;
    kernel->why = gw_alloc(sizeof *why);
    *kernel->why = *why;
    gw_watch_stop(&kernel->input);
    gw_watch_stop(&kernel->output);
    gw_timer_start(&kernel->wind_up, 0);
}

__attribute__((format(printf, 3, 0))) static void fail_with(gw_kernel *self, bool dead,
                                                            const char *format, va_list arguments)
{
    if (!gw_kernel_is_alive(self))
        return;
    gw_error why = {0};
    char cause[sizeof why.message];
    vsnprintf(cause, sizeof cause, format, arguments);
    /* Exit codes do not tell: whichever process the host picks, others fail in their own way. */
    bool out_of_memory = sb_cgroup_oom_kills(&self->cgroup) > 0;
    if (out_of_memory)
        gw_fail(&why, 400, "memory_too_small", "out of memory: limit %lld MB",
                (long long)self->request.limits.memory_mb);
    else
        gw_fail(&why, 503, self->started ? "kernel_died" : "start_failed", "%s", cause);
    self->dead = dead || out_of_memory || self->exiting;
    gw_kernel_fail(self, &why);
}

void gw_kernel_die(gw_kernel *kernel, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail_with(kernel, false, format, arguments);
    va_end(arguments);
}

void gw_kernel_report_dead(gw_kernel *kernel, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail_with(kernel, true, format, arguments);
    va_end(arguments);
}

bool gw_kernel_is_dead(const gw_kernel *kernel)
{
    return kernel->dead;
}

void gw_kernel_check_memory(gw_kernel *kernel)
{
    if (sb_cgroup_oom_kills(&kernel->cgroup) > 0)
        gw_kernel_die(kernel, "out of memory");
}

static void miss_deadline(void *context)
{
    gw_kernel *self = context;
    gw_kernel_die(self, "%s", self->deadline_cause);
}

void gw_kernel_set_deadline(gw_kernel *kernel, int64_t delay_ms, const char *cause)
{
    if (kernel->exiting)
        return;
    kernel->deadline_cause = cause;
    if (cause)
        gw_timer_start(&kernel->deadline, delay_ms);
    else
        gw_timer_stop(&kernel->deadline);
}

void gw_kernel_expect_exit(gw_kernel *kernel)
{
    gw_kernel_set_deadline(kernel, EXIT_GRACE_MS, "the kernel shut down, or closed its connection");
    kernel->exiting = true;
}

static void tear_down(gw_kernel *self)
{
    gw_kernels *kernels = self->kernels;
    gw_kernel_disconnect(self);
    gw_timer_stop(&self->flush);
    gw_timer_stop(&self->deadline);
    gw_timer_stop(&self->impatience);
    gw_timer_stop(&self->promotion);
    gw_timer_stop(&self->wind_up);
    gw_work_close(kernels->gateway->loop, gw_kernel_take_workspace(self));
    sb_answer_release(&self->launched);
    bool with_volume = (self->request.flags & SB_NEW_VOLUME) && !self->kept;
    if (!self->abandoned)
        gw_launcher_remove(kernels->launcher, self->request.sandbox,
                           with_volume ? self->request.volume : NULL, NULL, self->gone,
                           self->gone_context);
    json_decref(self->imprint);
    json_decref(self->argv);
    json_decref(self->seed);
    free(self->why);
    free(self);
    kernels->count--;
}

static void wind_up(void *context)
{
    gw_kernel *self = context;
    gw_kernel_close_stream(self);
    /* Nobody should wait for a launch that would only be undone. */
    if (!self->handlers && self->holds &&
        gw_launcher_withdraw(self->kernels->launcher, &self->request))
        self->holds--;
    if (self->handlers)
        self->handlers->ended(self->context, self->why);
    else if (self->holds == 0)
        tear_down(self);
}

/* Ends a hold, and tells whether the kernel is still alive. */
bool gw_kernel_let_go(gw_kernel *kernel)
{
    kernel->holds--;
    if (!kernel->handlers)
        gw_timer_start(&kernel->wind_up, 0);
    return gw_kernel_is_alive(kernel);
}

void gw_kernel_destroy(gw_kernel **kernel_p, gw_done *done, void *context)
{
    gw_kernel *self = *kernel_p;
    if (!self)
        return;
    *kernel_p = NULL;
    self->handlers = NULL;
    self->gone = done;
    self->gone_context = context;
    gw_timer_start(&self->wind_up, 0);
}

void gw_kernel_abandon(gw_kernel **kernel_p)
{
    if (*kernel_p)
        (*kernel_p)->abandoned = true;
    gw_kernel_destroy(kernel_p, NULL, NULL);
}

/* Again and again, since the launcher may not have made the cgroup yet. */
static void promote(void *context)
{
    gw_kernel *self = context;
    sb_cgroup cgroup = sb_cgroup_below(&self->kernels->host->cgroups, self->request.sandbox);
    (void)sb_cgroup_set_background(&cgroup, false);
    if (!self->link)
        gw_timer_start(&self->promotion, PROMOTION_MS);
}

static sb_request request_for(const gw_kernel_plan *plan)
{
    sb_request request = {
        .operation = plan->sandbox ? SB_ATTACH : SB_LAUNCH,
        .flags = (plan->volume ? 0U : SB_NEW_VOLUME) | (plan->background ? SB_BACKGROUND : 0U),
        .limits = plan->limits,
    };
    gw_id_copy(request.sandbox, plan->sandbox);
    gw_id_copy(request.volume, plan->volume);
    gw_id_copy(request.snapshot, plan->snapshot);
    snprintf(request.template_name, sizeof request.template_name, "%s", plan->template_name);
    if (!plan->sandbox)
        kp_uuid_make(request.sandbox);
    if (!plan->volume)
        kp_uuid_make(request.volume);
    return request;
}

gw_kernel *gw_kernel_launch(gw_kernels *kernels, const gw_kernel_plan *plan,
                            const gw_kernel_handlers *handlers, void *context)
{
    gw_kernel *self = gw_alloc(sizeof *self);
    bool cold = !plan->sandbox && !plan->snapshot;
    *self = (gw_kernel){.kernels = kernels,
                        .handlers = handlers,
                        .context = context,
                        .request = request_for(plan),
                        .imprint = gw_must(json_deep_copy(plan->imprint)),
                        .argv = cold ? json_incref((json_t *)plan->argv) : NULL,
                        .seed = cold ? json_incref((json_t *)plan->seed) : NULL,
                        .position = plan->position ? gw_position_new(plan->position) : NULL,
                        .copy = plan->copy,
                        .fresh = plan->fresh,
                        .may_be_busy = plan->may_be_busy,
                        .rehearsals = plan->rehearse ? REHEARSALS : 0,
                        .launched = SB_ANSWER_EMPTY,
                        .holds = 1};
    gw_timer_init(&self->deadline, kernels->gateway->loop, miss_deadline, self);
    gw_timer_init(&self->wind_up, kernels->gateway->loop, wind_up, self);
    gw_timer_init(&self->promotion, kernels->gateway->loop, promote, self);
    if (plan->background)
        gw_timer_start(&self->promotion, PROMOTION_MS);
    kernels->count++;
    gw_launcher_call(kernels->launcher, &self->request, gw_kernel_launched, self);
    return self;
}

void gw_kernel_bind(gw_kernel *kernel, const gw_kernel_handlers *handlers, void *context)
{
    kernel->handlers = handlers;
    kernel->context = context;
}

void gw_kernel_keep_volume(gw_kernel *kernel)
{
    kernel->kept = true;
}

void gw_kernel_mark(gw_kernel *kernel)
{
    int *mark = &kernel->launched.fds[SB_FD_KEEP];
    /* A size without a block works on a full disk too. */
    if (*mark >= 0 && ftruncate(*mark, 1) == 0) {
        close(*mark);
        *mark = -1;
    }
}

int gw_kernel_freeze(gw_kernel *kernel, bool frozen)
{
    int result = kernel->frozen == frozen ? 0 : sb_cgroup_freeze(&kernel->cgroup, frozen);
    if (result == 0 && kernel->cgroup.version)
        kernel->frozen = frozen;
    return result;
}

bool gw_kernel_is_frozen(const gw_kernel *kernel)
{
    return kernel->frozen;
}

const char *gw_kernel_sandbox(const gw_kernel *kernel)
{
    return kernel->request.sandbox;
}

const char *gw_kernel_volume(const gw_kernel *kernel)
{
    return kernel->request.volume;
}

json_t *gw_kernel_imprint(const gw_kernel *kernel)
{
    return kernel->imprint;
}

const sb_cgroup *gw_kernel_cgroup(const gw_kernel *kernel)
{
    return &kernel->cgroup;
}

int gw_kernel_workspace(const gw_kernel *kernel)
{
    return kernel->launched.fds[SB_FD_WORKSPACE];
}

int gw_kernel_take_workspace(gw_kernel *kernel)
{
    int fd = gw_kernel_workspace(kernel);
    kernel->launched.fds[SB_FD_WORKSPACE] = -1;
    return fd;
}
