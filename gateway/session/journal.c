/* Writes a session's journal. */
#include <errno.h>

#include "gateway/session/internal.h"
#include "gateway/store/disk.h"
#include "gateway/store/spare_files.h"
#include "sandbox/smallfile.h"

/* The file is written anew when it has grown to twice its first size, and past this. */
#define LEAST_REWRITE_BYTES ((int64_t)8 << 20)
#define REWRITE_RECORD_BYTES ((size_t)1 << 20)
#define KEPT_BATCH_BYTES ((size_t)16 << 10)
#define KEEP_EMPTY_US (5 * GW_SECOND_US)
#define RETRY_US GW_SECOND_US

static sb_path path_of(const gw_session *session, const char *suffix)
{
    return sb_path_of(GW_JOURNAL_FOLDER "/%s%s", session->facts.id, suffix);
}

static bool is_open(const gw_journal *self)
{
    return self->file.fd >= 0;
}

static kp_buffer *begin(gw_journal *self, gw_entry_kind kind, uint64_t number)
{
    kp_serial_put_number(&self->batch, kind);
    kp_serial_put_number(&self->batch, number);
    return &self->batch;
}

static void put_text(kp_buffer *out, const char *text)
{
    kp_serial_put_bytes(out, kp_span_of(text));
}

static void put_caller(kp_buffer *out, const gw_caller *caller)
{
    put_text(out, caller->tenant);
    put_text(out, caller->token_id);
    put_text(out, caller->door);
    put_text(out, caller->peer);
    kp_serial_put_number(out, caller->admin);
}

/* The first of the flags is the lowest bit. */
static uint64_t pack(const bool *flags, size_t count)
{
    uint64_t bits = 0;
    while (count-- > 0)
        bits = bits << 1 | flags[count];
    return bits;
}

static void put_message(gw_journal *self, kp_message *message)
{
    if (self->message == message)
        return;
    kp_message_release(&self->message);
    self->message = kp_message_hold(message);
    kp_serial_put_message(begin(self, GW_ENTRY_MESSAGE, 0), message);
}

static void put_whole_cell(gw_journal *self, const gw_cell *cell, uint64_t flags)
{
    kp_buffer *out = begin(self, GW_ENTRY_CELL, cell->number);
    put_text(out, cell->id);
    put_caller(out, &cell->caller);
    kp_serial_put_number(out, cell->status);
    kp_serial_put_number(out, cell->verdict);
    kp_serial_put_number(out, cell->aborts);
    kp_serial_put_number(out, flags);
    kp_serial_put_bytes(out, kp_buffer_span(&cell->code));
    kp_serial_put_bytes(out, kp_buffer_span(&cell->stdin_lines));
    kp_serial_put_bytes(out, kp_buffer_span(&cell->directions));
    kp_collector_save(cell->collector, out);
    kp_buffer_auto guard = {0};
    if (cell->guard)
        gw_json_write(&guard, cell->guard->record);
    put_text(out, cell->guard ? cell->guard->id : "");
    kp_serial_put_bytes(out, kp_buffer_span(&guard));
}

static void put_cell(gw_journal *self, gw_cell *cell, bool whole)
{
    const bool flags[] = {
        cell->queued,  cell->silent,   cell->detached,     cell->rollback_on_error,
        cell->cut_off, cell->reported, cell->guard != NULL};
    uint64_t bits = pack(flags, sizeof flags / sizeof *flags);
    uint64_t state =
        1 | bits << 1 | cell->status << 16 | cell->verdict << 20 | (uint64_t)cell->aborts << 32;
    int64_t ran_us = gw_cell_duration_us(cell);
    uint64_t progress = (uint64_t)(ran_us / GW_SECOND_US) << 32 | cell->stdin_cursor;
    whole |= state != cell->saved_state;
    if (whole)
        put_whole_cell(self, cell, bits);
    if (whole || progress != cell->saved_progress) {
        kp_buffer *out = begin(self, GW_ENTRY_PROGRESS, cell->number);
        kp_serial_put_number(out, (uint64_t)ran_us);
        kp_serial_put_number(out, (uint64_t)gw_cell_time_left_ms(cell));
        kp_serial_put_number(out, cell->stdin_cursor);
    }
    cell->saved_state = state;
    cell->saved_progress = progress;
}

static void put_request(gw_journal *self, gw_pending *pending, bool whole)
{
    const bool flags[] = {pending->own,     pending->sent,      pending->idle,
                          pending->replied, pending->prompting, pending->busy_us != 0};
    uint64_t bits = pack(flags, sizeof flags / sizeof *flags);
    uint64_t client = pending->client && pending->client->kept ? pending->client->number : 0;
    uint64_t state = 1 | bits << 1 | client << 8;
    if (!whole && state == pending->saved_state)
        return;
    pending->saved_state = state;
    kp_buffer *out = begin(self, GW_ENTRY_REQUEST, pending->number);
    kp_serial_put_number(out, bits);
    kp_serial_put_number(out, client);
    kp_serial_put_number(out, pending->cell ? pending->cell->number : 0);
    /* Of one that is sent, only the header is of any more use. */
    kp_message header = {.channel = pending->message->channel,
                         .parts.header = pending->message->parts.header};
    kp_serial_put_message(out, pending->sent ? &header : pending->message);
}

static void put_position(gw_session *session, bool whole)
{
    gw_journal *self = &session->journal;
    /* While a kernel is orphaned, it runs code that the journal does not know of. */
    gw_position *position = !session->kernel    ? session->position
                            : session->orphaned ? NULL
                                                : gw_kernel_position(session->kernel);
    if (position && (whole || !self->has_position))
        position->saved = false;
    if (position && gw_position_has_changed(position))
        gw_position_save(position, begin(self, GW_ENTRY_POSITION, !position->saved));
    else if (!position && self->has_position)
        begin(self, GW_ENTRY_NO_POSITION, 0);
    self->has_position = position;
}

static void write_batch(gw_journal *self)
{
    if (!self->failure && self->batch.size)
        self->failure = self->batch.status != KP_OK
                            ? -ENOMEM
                            : gw_logfile_append(&self->file, kp_buffer_span(&self->batch));
    kp_message_release(&self->message);
    if (self->failure || self->batch.capacity > KEPT_BATCH_BYTES)
        kp_buffer_release(&self->batch);
    kp_buffer_truncate(&self->batch, 0);
}

/* A new file takes effect when it is renamed, so its entries need not be one record. */
static void limit_batch(gw_journal *self, bool whole)
{
    if (whole && self->batch.size >= REWRITE_RECORD_BYTES)
        write_batch(self);
}

static void put_work(gw_session *session, bool whole)
{
    gw_journal *self = &session->journal;
    for (gw_cell *cell = session->cells; cell; cell = cell->next) {
        put_cell(self, cell, whole);
        limit_batch(self, whole);
    }
    for (gw_pending *pending = session->pending; pending; pending = pending->next) {
        if (pending->cell && !pending->own)
            put_cell(self, pending->cell, whole);
        put_request(self, pending, whole);
        limit_batch(self, whole);
    }
    put_position(session, whole);
    write_batch(self);
}

typedef struct {
    uint64_t number;
    size_t index;
    const gw_client *client;
    kp_message *message;
} delivery;

typedef struct {
    const gw_client *client;
    kp_buffer deliveries;
} gathering;

static void gather(void *visitor, kp_message *message, uint64_t number)
{
    gathering *self = visitor;
    delivery item = {number, self->deliveries.size, self->client, message};
    kp_buffer_add(&self->deliveries, (kp_span){(const char *)&item, sizeof item});
}

static int by_number(const void *left, const void *right)
{
    const delivery *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* In the order of their numbers, so that a message that several clients lack is written once. */
static void put_clients(gw_session *session)
{
    gathering found = {0};
    for (gw_client *client = session->clients; client; client = client->next) {
        gw_journal_add_client(client);
        found.client = client;
        if (client->kept)
            client->handlers->list(client->context, gather, &found);
    }
    kp_buffer_fail(&session->journal.batch, found.deliveries.status);
    delivery *items = (void *)found.deliveries.data;
    size_t count = found.deliveries.size / sizeof *items;
    if (count)
        qsort(items, count, sizeof *items, by_number);
    for (size_t i = 0; i < count; i++) {
        if (items[i].message != session->journal.message)
            limit_batch(&session->journal, true);
        gw_journal_add_delivery(session, items[i].client, items[i].message, items[i].number);
    }
    kp_buffer_release(&found.deliveries);
}

static void close_file(gw_journal *self)
{
    gw_logfile_close(&self->file);
    kp_buffer_release(&self->batch);
    kp_message_release(&self->message);
    self->has_position = false;
}

static void rewrite(gw_session *session)
{
    gw_journal *self = &session->journal;
    sb_path draft = path_of(session, ".new");
    close_file(self);
    gw_spare_files_place(session->core->gateway->spare_files, draft.text);
    if ((self->failure = gw_logfile_create(&self->file, draft.text)) < 0)
        return;
    begin(self, GW_ENTRY_FORMAT, GW_JOURNAL_FORMAT);
    put_clients(session);
    put_work(session, true);
    if (!self->failure && rename(draft.text, path_of(session, "").text) < 0)
        self->failure = -errno;
    if (self->failure)
        (void)unlink(draft.text); /* The next start tries again. */
    self->rewrite_at_bytes =
        2 * self->file.size > LEAST_REWRITE_BYTES ? 2 * self->file.size : LEAST_REWRITE_BYTES;
}

static bool has_something_to_keep(const gw_session *session)
{
    return session->cells || session->pending || gw_clients_are_kept(session);
}

void gw_journal_remove(gw_session *session)
{
    (void)unlink(path_of(session, "").text); /* There may be none. */
    close_file(&session->journal);
}

static bool commit(gw_session *session, bool insist)
{
    gw_journal *self = &session->journal;
    bool needed = has_something_to_keep(session), had_failed = self->failure;
    if (self->sealed || session->transient || session->facts.deleted || (!needed && !is_open(self)))
        return true;
    int64_t now_us = gw_clock_us();
    if (had_failed && !insist && now_us < self->retry_us)
        return false;
    self->used_us = needed ? now_us : self->used_us;
    if (is_open(self) && self->file.size < self->rewrite_at_bytes)
        put_work(session, false);
    else
        rewrite(session);
    if (!self->failure)
        return true;
    if (!had_failed)
        gw_log(GW_LOG_ERROR, "journal.failed", "session", session->facts.id, "cause",
               strerror(-self->failure));
    self->retry_us = now_us + RETRY_US;
    gw_journal_remove(session);
    return false;
}

bool gw_journal_commit(gw_session *session, gw_error *error)
{
    return commit(session, error) ||
           (error && gw_fail_disk(error, "the session's journal", -session->journal.failure));
}

void gw_journal_check(gw_session *session, int64_t now_us)
{
    if (commit(session, false) && is_open(&session->journal) &&
        now_us - session->journal.used_us > KEEP_EMPTY_US)
        gw_journal_remove(session);
}

static void sync_file(void *context)
{
    gw_logfile *file = context;
    /* Only a loss of power would tell, and the gateway is about to end. */
    (void)fdatasync(file->fd);
    (void)sb_path_sync(GW_JOURNAL_FOLDER);
    gw_logfile_close(file);
    free(file);
}

void gw_journal_seal(gw_session *session)
{
    gw_journal *self = &session->journal;
    if (self->sealed)
        return;
    if (!has_something_to_keep(session)) {
        gw_journal_remove(session);
    } else if (commit(session, true) && is_open(self)) {
        gw_logfile *file = memcpy(gw_alloc(sizeof *file), &self->file, sizeof *file);
        self->file = GW_LOGFILE_CLOSED;
        gw_work_run(session->core->gateway->loop, sync_file, NULL, file);
    }
    self->sealed = true;
}

void gw_journal_release(gw_journal *journal)
{
    close_file(journal);
}

void gw_journal_add_output(gw_cell *cell, kp_message *message)
{
    gw_journal *self = &cell->session->journal;
    /* A cell that the next commit writes whole has the message in its collector. */
    if (!is_open(self) || !cell->saved_state)
        return;
    put_message(self, message);
    begin(self, GW_ENTRY_OUTPUT, cell->number);
}

void gw_journal_add_client(gw_client *client)
{
    gw_journal *self = &client->session->journal;
    if (!is_open(self) || !client->kept)
        return;
    kp_buffer *out = begin(self, GW_ENTRY_CLIENT, client->number);
    put_text(out, client->facts.id);
    put_text(out, client->facts.name);
    kp_serial_put_number(out, client->facts.traits);
    put_caller(out, &client->facts.caller);
}

void gw_journal_add_delivery(gw_session *session, const gw_client *client, kp_message *message,
                             uint64_t number)
{
    gw_journal *self = &session->journal;
    if (!is_open(self) || !(client ? client->kept : gw_clients_are_kept(session)))
        return;
    put_message(self, message);
    kp_serial_put_number(begin(self, GW_ENTRY_DELIVERY, number), client ? client->number : 0);
}

void gw_journal_add_end(gw_session *session, uint64_t number)
{
    if (is_open(&session->journal))
        begin(&session->journal, GW_ENTRY_END, number);
}
