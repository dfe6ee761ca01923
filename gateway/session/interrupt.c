/* Interrupts. A kernel ignores the signal until just after it has said `busy`, and some code
 * ignores it for good. A frontend's cell gets one signal, as from a local server. Any other gets
 * more, and then its kernel is killed. */
#include "gateway/session/internal.h"

#define AFTER_BUSY_MS 20
#define FIRST_REPEAT_MS 300
#define REPEAT_MS 1000
/* What the kernel of an earlier gateway gets, since it may be slow to thaw rather than busy. */
#define ORPHAN_GRACE_S 15

static void fire(void *context)
{
    gw_session *self = context;
    double grace_s = self->core->gateway->config->interrupt_grace_s;
    if (self->orphaned && grace_s > 0 && grace_s < ORPHAN_GRACE_S)
        grace_s = ORPHAN_GRACE_S;
    int64_t now_us = gw_clock_us();
    bool first = !self->interrupt.first_us;
    if (first)
        self->interrupt.first_us = now_us;
    int64_t left_ms = (int64_t)(grace_s * 1000) - (now_us - self->interrupt.first_us) / 1000;
    if (!first && grace_s > 0 && left_ms <= 0) {
        gw_error why = {0};
        gw_fail(&why, 503, "kernel_died", "the kernel was killed: it ignored interrupts for %g s",
                grace_s);
        gw_kernel_fail(self->kernel, &why);
        return;
    }
    /* Another signal would only cut the report of the first one short. */
    const gw_pending *current = gw_pending_current(self);
    if (first || !current || !current->replied)
        gw_kernel_interrupt(self->kernel);
    int64_t delay_ms = first ? FIRST_REPEAT_MS : REPEAT_MS;
    if (self->interrupt.insist)
        gw_timer_start(&self->interrupt.timer,
                       grace_s > 0 && left_ms < delay_ms ? left_ms : delay_ms);
    else
        gw_interrupt_stop(self);
}

void gw_interrupt_init(gw_session *session)
{
    gw_timer_init(&session->interrupt.timer, session->core->gateway->loop, fire, session);
}

void gw_interrupt_start(gw_session *session, bool insist)
{
    const gw_pending *current = gw_pending_current(session);
    if (!session->kernel && !current)
        return;
    session->interrupt.wanted = true;
    session->interrupt.insist |= insist;
    if (!session->kernel ||
        (session->interrupt.first_us && gw_timer_is_running(&session->interrupt.timer)))
        return;
    session->interrupt.first_us = 0;
    /* The status starts this again. If none comes, the kernel may be stuck all the same. */
    int64_t delay_ms = REPEAT_MS;
    if (!current || current->busy_us)
        delay_ms = current ? AFTER_BUSY_MS - (gw_clock_us() - current->busy_us) / 1000 : 0;
    gw_timer_start(&session->interrupt.timer, delay_ms > 0 ? delay_ms : 0);
}

void gw_interrupt_orphan(gw_session *session)
{
    if (session->orphaned && !session->frontend_work && !gw_pending_current(session))
        gw_interrupt_start(session, true);
}

void gw_interrupt_stop(gw_session *session)
{
    gw_timer_stop(&session->interrupt.timer);
    session->interrupt.wanted = session->interrupt.insist = false;
    session->interrupt.first_us = 0;
}

void gw_session_interrupt(gw_session *session, const gw_caller *caller, gw_done *done,
                          void *context)
{
    gw_error error;
    bool fine = gw_session_check(session, &error);
    gw_pending *current = gw_pending_current(session);
    if (fine) {
        gw_session_touch(session);
        gw_session_report(session, caller, "session.interrupt", NULL);
    }
    if (fine && (current || session->orphaned) && !(current && current->own)) {
        if (current && current->cell)
            current->cell->verdict = GW_CELL_INTERRUPTED;
        gw_session_unpause(session, caller);
        gw_interrupt_start(session, false);
    } else if (fine && session->cells) {
        gw_cell_cancel(session->cells);
    }
    if (done)
        done(context, fine ? NULL : &error);
}
