/* Interrupting a kernel, asking whether it works, and saving it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/kernel/parts.h"
#include "kernelproto/text.h"

#define QUIESCE_LIMIT_MS 60000
#define QUOTED_NAME_BYTES 500
/* Hundredths of a second of CPU time between two counts, above which a kernel is at work. */
#define IDLE_TICKS 10

void gw_kernel_interrupt(gw_kernel *kernel)
{
    if (json_is_true(json_object_get(kernel->imprint, "interrupt_message")))
        gw_kernel_ask(kernel, KP_CONTROL, "interrupt_request", NULL, NULL);
    else
        gw_kernel_call(kernel, SB_SERVICE_INTERRUPT, KP_SPAN(""), NULL);
}

static void report_count(gw_kernel *self, bool working)
{
    if (gw_kernel_is_alive(self) && self->handlers->counted)
        self->handlers->counted(self->context, working);
}

static void threads_counted(gw_kernel *self, const kp_message *reply)
{
    report_count(self, !kp_span_is(kp_json_get(reply->parts.content, "working"), "false"));
}

/* Other kernels have helper processes of their own, and cannot be asked about threads. */
static void processes_counted(gw_kernel *self, int result, kp_span text)
{
    int64_t ticks = 0;
    (void)kp_json_read_integer(text, &ticks); /* A sandbox that lies only harms itself. */
    bool used_cpu = (uint64_t)ticks - self->ticks > IDLE_TICKS;
    self->ticks = (uint64_t)ticks;
    if (!json_is_true(json_object_get(self->imprint, "agent")))
        report_count(self, result < 0 || used_cpu);
    else if (result != 0)
        report_count(self, true);
    else
        gw_kernel_ask(self, KP_CONTROL, "cellgate_activity_request", NULL, threads_counted);
}

void gw_kernel_count(gw_kernel *kernel)
{
    gw_kernel_call(kernel, SB_SERVICE_CENSUS, KP_SPAN(""), processes_counted);
}

static void saved(void *context, sb_answer *answer, const gw_error *error)
{
    gw_kernel *self = context;
    (void)gw_kernel_let_go(self); /* A snapshot is good even if its kernel has ended since. */
    if (error)
        gw_launcher_remove(self->kernels->launcher, NULL, NULL, self->save.request.snapshot, NULL,
                           NULL);
    self->save.done(self->save.context, answer ? answer->body : NULL, error);
}

static void quiesced(gw_kernel *self, int result, kp_span name)
{
    gw_kernel_set_deadline(self, 0, NULL);
    if (result == 0) {
        gw_launcher_call(self->kernels->launcher, &self->save.request, saved, self);
        return;
    }
    gw_error error = {0};
    name = kp_text_head(name, QUOTED_NAME_BYTES);
    if (result == -ESTALE)
        gw_fail(&error, 409, "cannot_snapshot",
                "The session still uses %.*s, which was deleted or replaced. Close that file, or "
                "leave that folder, and try again.",
                (int)name.size, name.data);
    else
        gw_fail(&error, 409, "cannot_snapshot", "The kernel ended before it could be saved.");
    (void)gw_kernel_let_go(self);
    self->save.done(self->save.context, NULL, &error);
}

void gw_kernel_save(gw_kernel *kernel, const char *snapshot, unsigned flags, gw_save_done *done,
                    void *context)
{
    kernel->save.request =
        (sb_request){.operation = SB_CHECKPOINT, .flags = flags, .limits = kernel->request.limits};
    gw_id_copy(kernel->save.request.sandbox, kernel->request.sandbox);
    gw_id_copy(kernel->save.request.snapshot, snapshot);
    kernel->save.done = done;
    kernel->save.context = context;
    kernel->holds++;
    int result = gw_kernel_freeze(kernel, false);
    if (result < 0) {
        gw_error error = {0};
        gw_fail(&error, 503, "sandbox_failed", "Cannot thaw the sandbox: %s.", strerror(-result));
        saved(kernel, NULL, &error);
        return;
    }
    gw_kernel_set_deadline(kernel, QUIESCE_LIMIT_MS, "the sandbox's init does not answer");
    gw_kernel_call(kernel, SB_SERVICE_QUIESCE, KP_SPAN(""), quiesced);
}

void gw_kernel_continue(gw_kernel *kernel)
{
    gw_kernel_call(kernel, SB_SERVICE_CONTINUE, KP_SPAN(""), NULL);
}
