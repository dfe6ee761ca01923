/* The queue between the loop and the history's file. A cell costs the loop one allocation and one
 * append to a log. One worker at a time takes all that waits, and writes it in one transaction.
 *
 * Two logs take turns: one has the changes that the worker is writing, and the other those that
 * wait. Changes are numbered, and the database has the number of the last one that it holds. */
#include "gateway/store/history.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "gateway/base/clock.h"
#include "gateway/base/log.h"
#include "gateway/base/memory.h"
#include "gateway/store/disk.h"
#include "gateway/store/history_tables.h"
#include "gateway/store/logfile.h"

/* With this much waiting, gathering more would only hold memory. */
#define BATCH_BYTES ((size_t)1 << 20)
/* Counting omitted cells takes a little room too, and stops here. */
#define MAX_QUEUE_BYTES (2 * GW_HISTORY_QUEUE_BYTES)
#define MAX_ID_BYTES 256

static const char *const log_names[] = {"history.log.0", "history.log.1"};

/* The logs hold these numbers. */
typedef enum { ADD, OMIT, COPY, DROP, FIND, READ } operation;

typedef struct job {
    STAILQ_ENTRY(job) link;
    operation kind;
    int64_t number; /* Of a change. */
    size_t size;
    const char *session, *target;
    gw_history_cell cell;
    /* Of a FIND or a READ. */
    void (*found)(void *context, kp_span result);
    const gw_history_reader *reader;
    gw_done *done;
    void *context;
    kp_buffer result;
    gw_error *failure;
    char bytes[];
} job;

STAILQ_HEAD(jobs, job);

struct gw_history {
    gw_loop *loop;
    gw_database *tables;
    gw_timer timer;
    struct jobs waiting;
    struct jobs batch; /* The worker's, unless it is empty. */
    size_t queued_bytes;
    gw_logfile logs[2];
    size_t log; /* The one for what waits. */
    int64_t last_number;
    bool urgent, overflowing;
};

static bool is_change(const job *item)
{
    return item && item->kind != FIND && item->kind != READ;
}

static bool change(gw_database *tables, const job *item, gw_error *error)
{
    switch (item->kind) {
    case ADD:
        return gw_history_tables_add(tables, item->session, &item->cell, error);
    case OMIT:
        return gw_history_tables_omit(tables, item->session, error);
    case COPY:
        return gw_history_tables_copy(tables, item->session, item->target, error);
    default:
        return gw_history_tables_drop(tables, item->session, error);
    }
}

static bool commit(gw_database *tables, const job *first, const job *end, gw_error *error)
{
    bool good = gw_database_run(tables, "BEGIN IMMEDIATE", error), freed = false;
    int64_t last = 0;
    for (const job *item = first; good && item != end; item = STAILQ_NEXT(item, link)) {
        good = change(tables, item, error);
        freed |= item->kind == DROP;
        last = item->number;
    }
    good = good && gw_history_tables_set_applied(tables, last, error) &&
           gw_database_run(tables, "COMMIT", error);
    /* Whatever this leaves in the file is used again. */
    if (good && freed)
        (void)gw_database_run(tables, "PRAGMA incremental_vacuum", error);
    return good;
}

/* Writes the changes up to the next question, and returns that. */
static job *write_changes(gw_database *tables, job *first)
{
    job *end = first;
    while (is_change(end))
        end = STAILQ_NEXT(end, link);
    gw_error error;
    if (commit(tables, first, end, &error))
        return end;
    gw_log(GW_LOG_WARNING, "history.failed", "error", error.message);
    /* On a full disk, one large cell must not take the small ones or a deletion with it. */
    for (job *item = first; item != end; item = STAILQ_NEXT(item, link)) {
        if (commit(tables, item, STAILQ_NEXT(item, link), &error) || item->kind != ADD)
            continue;
        item->kind = OMIT;
        (void)commit(tables, item, STAILQ_NEXT(item, link), &error); /* The failure is logged. */
    }
    return end;
}

static job *answer_question(gw_database *tables, job *item)
{
    gw_error error;
    if (item->kind == FIND
            ? !gw_history_tables_find(tables, item->session, item->cell.id, &item->result, &error)
            : !gw_history_tables_read(tables, item->session, item->reader, item->context, &error)) {
        gw_log(GW_LOG_WARNING, "history.failed", "error", error.message);
        item->failure = memcpy(gw_alloc(sizeof error), &error, sizeof error);
    }
    return STAILQ_NEXT(item, link);
}

static void work(void *context)
{
    gw_history *history = context;
    for (job *item = STAILQ_FIRST(&history->batch); item;)
        item = (is_change(item) ? write_changes : answer_question)(history->tables, item);
}

static void schedule(gw_history *history)
{
    if (!STAILQ_EMPTY(&history->batch) || STAILQ_EMPTY(&history->waiting))
        return;
    if (history->urgent || history->queued_bytes >= BATCH_BYTES)
        gw_timer_start(&history->timer, 0);
    else if (!gw_timer_is_running(&history->timer))
        gw_timer_start(&history->timer, GW_HISTORY_DELAY_MS);
}

static void worked(void *context)
{
    gw_history *history = context;
    for (job *item; (item = STAILQ_FIRST(&history->batch));) {
        STAILQ_REMOVE_HEAD(&history->batch, link);
        history->queued_bytes -= item->size;
        if (item->kind == FIND)
            item->found(item->context, kp_buffer_span(&item->result));
        else if (item->kind == READ)
            item->done(item->context, item->failure);
        kp_buffer_release(&item->result);
        free(item->failure);
        free(item);
    }
    (void)gw_logfile_clear(&history->logs[!history->log]); /* Its numbers are all used up. */
    history->overflowing = false;
    schedule(history);
}

static void flush(void *context)
{
    gw_history *history = context;
    if (!STAILQ_EMPTY(&history->batch) || STAILQ_EMPTY(&history->waiting))
        return;
    STAILQ_CONCAT(&history->batch, &history->waiting);
    history->urgent = false;
    history->log = !history->log;
    gw_work_run(history->loop, work, worked, history);
}

void gw_history_flush(gw_history *history)
{
    while (history->queued_bytes) {
        flush(history);
        gw_loop_finish_work(history->loop);
    }
}

void gw_history_destroy(gw_history **history_p)
{
    gw_history *history = *history_p;
    if (!history)
        return;
    gw_history_flush(history);
    gw_timer_stop(&history->timer);
    gw_logfile_close(&history->logs[0]);
    gw_logfile_close(&history->logs[1]);
    gw_database_destroy(&history->tables);
    free(history);
    *history_p = NULL;
}

static kp_span place(char **next, kp_span bytes)
{
    kp_span placed = {*next, bytes.size};
    if (bytes.size)
        *next = mempcpy(*next, bytes.data, bytes.size);
    *(*next)++ = '\0';
    return placed;
}

/* Copies `plan` and all that it points to. NULL without memory. */
static job *enqueue(gw_history *history, const job *plan)
{
    enum { TEXTS = 6 };
    const gw_history_cell *cell = &plan->cell;
    kp_span session = kp_span_of(plan->session), target = kp_span_of(plan->target);
    size_t size = sizeof *plan + session.size + target.size + cell->id.size + cell->door.size +
                  cell->code.size + cell->result.size + TEXTS;
    job *item = plan->kind == ADD ? malloc(size) : gw_alloc(size);
    if (!item)
        return NULL;
    *item = *plan;
    item->size = size;
    char *next = item->bytes;
    item->session = place(&next, session).data;
    item->target = place(&next, target).data;
    item->cell.id = place(&next, cell->id);
    item->cell.door = place(&next, cell->door);
    item->cell.code = place(&next, cell->code);
    item->cell.result = place(&next, cell->result);
    STAILQ_INSERT_TAIL(&history->waiting, item, link);
    history->queued_bytes += size;
    history->urgent |= !is_change(item);
    schedule(history);
    return item;
}

static bool enqueue_change(gw_history *history, job plan)
{
    plan.number = ++history->last_number;
    const job *item = enqueue(history, &plan);
    if (!item)
        return false;
    kp_buffer_auto record = {.limit = 2 * item->size};
    kp_serial_put_number(&record, (uint64_t)item->number);
    kp_serial_put_number(&record, item->kind);
    kp_serial_put_number(&record, (uint64_t)item->cell.ended_unix_us);
    const kp_span texts[] = {
        kp_span_of(item->session), kp_span_of(item->target), item->cell.id,
        item->cell.door,           item->cell.code,          item->cell.result};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        kp_serial_put_bytes(&record, texts[i]);
    /* If this fails, the change still reaches the database in a moment, or that is logged. */
    if (record.status == KP_OK)
        (void)gw_logfile_append(&history->logs[history->log], kp_buffer_span(&record));
    return true;
}

static bool replay_change(void *context, kp_serial *in)
{
    gw_history *history = context;
    char session[MAX_ID_BYTES], target[MAX_ID_BYTES];
    job plan = {.number = (int64_t)kp_serial_number(in), .session = session, .target = target};
    plan.kind = (operation)kp_serial_below(in, FIND);
    plan.cell.ended_unix_us = (int64_t)kp_serial_number(in);
    kp_serial_text(in, session, sizeof session);
    kp_serial_text(in, target, sizeof target);
    plan.cell.id = kp_serial_bytes(in);
    plan.cell.door = kp_serial_bytes(in);
    plan.cell.code = kp_serial_bytes(in);
    plan.cell.result = kp_serial_bytes(in);
    if (!in->failed && plan.number > history->last_number && enqueue(history, &plan))
        history->last_number = plan.number;
    return !in->failed;
}

static bool read_first_number(void *context, kp_serial *in)
{
    *(uint64_t *)context = kp_serial_number(in);
    return false;
}

/* Writes what an earlier gateway left in the logs to the database, and starts them anew. */
static bool recover(gw_history *history, gw_error *error)
{
    uint64_t first[2] = {0};
    int result = 0;
    for (size_t i = 0; i < 2 && result == 0; i++)
        result = gw_logfile_read(log_names[i], read_first_number, &first[i]);
    size_t older = first[1] < first[0];
    for (size_t i = 0; i < 2 && result == 0; i++)
        result = gw_logfile_read(log_names[older ^ i], replay_change, history);
    STAILQ_CONCAT(&history->batch, &history->waiting);
    work(history);
    worked(history);
    for (size_t i = 0; i < 2 && result == 0; i++)
        result = gw_logfile_create(&history->logs[i], log_names[i]);
    return result == 0 || gw_fail_disk(error, "history.log", -result);
}

gw_history *gw_history_open(gw_gateway *gateway, gw_error *error)
{
    gw_database *tables = gw_history_tables_open(error);
    if (!tables)
        return NULL;
    gw_history *history = gw_alloc(sizeof *history);
    *history = (gw_history){
        .loop = gateway->loop, .tables = tables, .logs = {GW_LOGFILE_CLOSED, GW_LOGFILE_CLOSED}};
    STAILQ_INIT(&history->waiting);
    STAILQ_INIT(&history->batch);
    gw_timer_init(&history->timer, history->loop, flush, history);
    if (!gw_history_tables_get_applied(tables, &history->last_number, error) ||
        !recover(history, error))
        gw_history_destroy(&history);
    return history;
}

bool gw_history_is_behind(const gw_history *history)
{
    return history->queued_bytes >= GW_HISTORY_QUEUE_BYTES;
}

void gw_history_add(gw_history *history, const char *session, const char *cell_id, const char *door,
                    kp_span code, kp_span result, bool required)
{
    gw_history_cell cell = {kp_span_of(cell_id), kp_span_of(door), code, result, gw_unix_us()};
    if ((required || !gw_history_is_behind(history)) &&
        enqueue_change(history, (job){.kind = ADD, .session = session, .cell = cell}))
        return;
    if (!history->overflowing)
        gw_log(GW_LOG_WARNING, "history.overflow", "session", session);
    history->overflowing = true;
    if (history->queued_bytes < MAX_QUEUE_BYTES)
        enqueue_change(history, (job){.kind = OMIT, .session = session});
}

void gw_history_find(gw_history *history, const char *session, const char *cell_id,
                     void (*found)(void *context, kp_span result), void *context)
{
    enqueue(history, &(job){.kind = FIND,
                            .session = session,
                            .cell.id = kp_span_of(cell_id),
                            .found = found,
                            .context = context});
}

void gw_history_copy(gw_history *history, const char *from, const char *to)
{
    enqueue_change(history, (job){.kind = COPY, .session = from, .target = to});
}

void gw_history_drop(gw_history *history, const char *session)
{
    enqueue_change(history, (job){.kind = DROP, .session = session});
}

void gw_history_read(gw_history *history, const char *session, const gw_history_reader *reader,
                     gw_done *done, void *context)
{
    job plan = {
        .kind = READ, .session = session, .reader = reader, .done = done, .context = context};
    enqueue(history, &plan);
}
