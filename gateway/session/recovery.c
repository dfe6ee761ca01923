/* A session's work through the end of one gateway and the start of the next. A cell that somebody
 * can still collect runs on. One whose caller was waiting is interrupted, and rolled back if it
 * asked. */
#include "gateway/session/internal.h"

#define STOPPED "the gateway stopped"
/* What the init repeats may show that the cell is over, and a signal would hit the next one. */
#define CATCH_UP_MS 250

#define GAP "[cellgate restarted, and may have lost output of this cell]"

/* Its caller is answered now. The next gateway does what the answer says. */
static void cut_off(gw_cell *cell)
{
    cell->cut_off = true;
    (void)gw_journal_commit(cell->session, NULL); /* It logs. */
    if (!cell->undoing)
        gw_cell_judge(cell, GW_CELL_INTERRUPTED, STOPPED);
    cell->undoing = false;
    cell->rolled_back = cell->guard && !cell->session->journal.failure;
    gw_cell_report(cell);
}

static void forget_work(gw_session *session)
{
    gw_interrupt_stop(session);
    session->orphaned |= session->kernel && gw_pending_current(session);
    for (gw_pending *pending; (pending = session->pending);) {
        if (!pending->own)
            gw_cell_destroy(&pending->cell);
        gw_pending_unlist(session, pending);
        gw_pending_destroy(&pending);
    }
    for (gw_cell *cell; (cell = session->cells);) {
        gw_cell_dequeue(cell);
        gw_snapshot_forget(&cell->guard);
        gw_cell_destroy(&cell);
    }
    session->has_unsent = false;
}

void gw_session_suspend(gw_session *session)
{
    if (session->kernel)
        gw_kernel_detach(session->kernel);
    if (!session->journal.sealed) {
        gw_cells_fail_awaited(session, GW_CELL_INTERRUPTED, STOPPED);
        gw_cell *first = session->cells;
        if (first && !first->detached && !first->reported)
            cut_off(first);
    }
    gw_journal_seal(session);
    forget_work(session);
}

static void recover_first_cell(gw_cell *cell)
{
    gw_session *session = cell->session;
    if (cell->undoing)
        gw_cell_undo(cell);
    if (cell->status != GW_CELL_RUNNING || (cell->detached && !cell->verdict))
        return;
    cell->verdict = cell->verdict ? cell->verdict : GW_CELL_INTERRUPTED;
    if (!cell->detached)
        kp_collector_mark_loss(cell->collector, GAP "\n");
    if (cell->detached || !cell->guard) {
        gw_interrupt_start(session, true);
        return;
    }
    /* The rollback is then the first operation, so nobody sees or changes what it will undo. */
    gw_position_destroy(&session->position);
    gw_pending_fail(session, true, STOPPED);
}

void gw_session_recover(gw_session *session)
{
    session->recovered = session->journal.sealed = false;
    gw_clients_drop_unadopted(session);
    for (const gw_pending *pending = session->pending; pending; pending = pending->next)
        session->has_unsent |= !pending->sent;
    for (gw_cell *cell = session->cells; cell; cell = cell->next) {
        cell->unheard = !cell->detached;
        if (cell->status == GW_CELL_QUEUED && cell->verdict)
            gw_timer_start(&cell->timer, 0);
    }
    gw_cells_fail_awaited(session, GW_CELL_INTERRUPTED, STOPPED);
    if (session->cells)
        recover_first_cell(session->cells);
    if (*session->body.sandbox)
        gw_op_add(session, &gw_op_wake, GW_SELF, false, NULL, NULL);
    else if (!*session->body.hibernation && gw_pending_any_sent(session))
        gw_session_report_death(session, "the kernel ended while the gateway was stopping");
    /* The file may be one that this commit has nothing to replace with. */
    if (!session->cells && !session->pending && !session->clients)
        gw_journal_remove(session);
    (void)gw_journal_commit(session, NULL); /* It logs. */
    gw_session_wake_up(session);
}

/* Replies went to the old connections, so a probe must tell when those requests are over. */
static void note_gap(gw_session *session)
{
    const gw_pending *current = gw_pending_current(session);
    kp_draft draft = {KP_IOPUB,
                      "stream",
                      session->facts.id,
                      gw_unix_us(),
                      .parent = current ? current->message->parts.header : (kp_span){0},
                      .content = KP_SPAN("{\"name\":\"stderr\",\"text\":\"" GAP "\\n\"}")};
    kp_message_auto *note = NULL;
    if (current && kp_message_compose(&draft, &note) == KP_OK)
        gw_pending_note_loss(session, note);
    for (gw_pending *pending = session->pending; pending; pending = pending->next)
        pending->probed = pending->sent;
    if (!session->orphaned)
        gw_pending_settled(session);
}

void gw_session_continue(gw_session *session)
{
    static const char unsure[] = "the gateway restarted, and cannot tell whether this has run";
    gw_continuity continuity = gw_kernel_continuity(session->kernel);
    if (continuity == GW_OUTDATED) {
        gw_cells_fail_queued(session, GW_CELL_INTERRUPTED, unsure);
        gw_pending_fail(session, false, unsure);
    }
    if (continuity != GW_RESUMED)
        note_gap(session);
    gw_pending_answer_prompts(session);
    if (session->paused)
        return;
    gw_cells_hold_clock(session, false);
    if (session->interrupt.wanted)
        gw_timer_start(&session->interrupt.timer, CATCH_UP_MS);
}
