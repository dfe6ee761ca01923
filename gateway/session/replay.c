/* Reads the journals that an earlier gateway left. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "gateway/session/internal.h"
#include "gateway/store/audit.h"
#include "gateway/store/auditread.h"
#include "gateway/store/disk.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

/* A commit follows a cell's end in the same turn of the loop, which writes far fewer records. */
#define AUDIT_TAIL_RECORDS 4096
#define MAX_DOOR_BYTES 32

typedef struct {
    gw_session *session;
    gw_cell *cells; /* Frontends' too, in the order that they came. */
    kp_message *message;
    bool failed;
} replay;

static void read_caller(kp_serial *in, gw_caller *caller)
{
    static const char *const doors[] = {"http", "jupyter", "zeromq", "mcp", "e2b"};
    char door[MAX_DOOR_BYTES];
    kp_serial_text(in, caller->tenant, sizeof caller->tenant);
    kp_serial_text(in, caller->token_id, sizeof caller->token_id);
    kp_serial_text(in, door, sizeof door);
    kp_serial_text(in, caller->peer, sizeof caller->peer);
    caller->admin = kp_serial_number(in);
    caller->door = GW_SELF->door;
    for (size_t i = 0; i < sizeof doors / sizeof *doors; i++)
        caller->door = strcmp(door, doors[i]) ? caller->door : doors[i];
}

static void read_flags(kp_serial *in, bool *const *flags, size_t count)
{
    uint64_t bits = kp_serial_number(in);
    for (size_t i = 0; i < count; i++)
        *flags[i] = bits >> i & 1;
}

static void read_buffer(kp_serial *in, kp_buffer *out)
{
    kp_buffer_truncate(out, 0);
    kp_buffer_add(out, kp_serial_bytes(in));
    in->failed |= out->status != KP_OK;
}

/* Where the cell is in the list, or the list's end. */
static gw_cell **link_of_cell(replay *self, uint64_t number)
{
    gw_cell **link = &self->cells;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    return link;
}

static gw_pending *find_request(const replay *self, uint64_t number)
{
    gw_pending *pending = self->session->pending;
    while (pending && pending->number != number)
        pending = pending->next;
    return pending;
}

static gw_client *find_client(const replay *self, uint64_t number)
{
    gw_client *client = self->session->clients;
    while (client && client->number != number)
        client = client->next;
    return client;
}

/* Whether its snapshot is still there, the start finds out. */
static void read_guard(kp_serial *in, gw_cell *cell)
{
    char id[SB_ID_SIZE];
    kp_serial_text(in, id, sizeof id);
    kp_span text = kp_serial_bytes(in);
    gw_snapshot_forget(&cell->guard);
    json_t *record = sb_id_is_valid(id) ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    if (record)
        cell->guard = gw_snapshot_make(cell->session->core, id, record);
}

static void read_cell(replay *self, uint64_t number, kp_serial *in)
{
    gw_cell **link = link_of_cell(self, number);
    gw_cell *cell = *link = *link ? *link : gw_cell_make(self->session);
    cell->number = number;
    kp_serial_text(in, cell->id, sizeof cell->id);
    read_caller(in, &cell->caller);
    cell->status = (gw_cell_status)kp_serial_below(in, GW_CELL_DIED + 1);
    cell->verdict = (gw_cell_status)kp_serial_below(in, GW_CELL_DIED + 1);
    cell->aborts = (unsigned)kp_serial_number(in);
    bool *const flags[] = {&cell->queued,   &cell->silent,
                           &cell->detached, &cell->rollback_on_error,
                           &cell->cut_off,  &cell->reported};
    read_flags(in, flags, sizeof flags / sizeof *flags);
    read_buffer(in, &cell->code);
    read_buffer(in, &cell->stdin_lines);
    read_buffer(in, &cell->directions);
    gw_cell_load_output(cell, in);
    read_guard(in, cell);
}

static void read_progress(gw_cell *cell, kp_serial *in)
{
    int64_t ran_us = (int64_t)kp_serial_below(in, INT64_MAX), now_us = gw_clock_us();
    cell->timeout_ms = (int64_t)kp_serial_below(in, INT64_MAX);
    cell->stdin_cursor = kp_serial_below(in, cell->stdin_lines.size + 1);
    cell->started_us = cell->status == GW_CELL_QUEUED ? 0 : now_us - ran_us;
    cell->ended_us = cell->status > GW_CELL_RUNNING ? now_us : 0;
}

static void read_request(replay *self, uint64_t number, kp_serial *in)
{
    bool own, sent, idle, replied, prompting, busy;
    bool *const flags[] = {&own, &sent, &idle, &replied, &prompting, &busy};
    read_flags(in, flags, sizeof flags / sizeof *flags);
    gw_client *client = find_client(self, kp_serial_number(in));
    gw_cell *cell = *link_of_cell(self, kp_serial_number(in));
    kp_message_auto *message = kp_serial_message(in);
    if ((in->failed |= own && !cell))
        return;
    gw_pending *pending = find_request(self, number);
    if (!pending)
        pending = gw_pending_add(self->session, message, NULL, (kp_span){0});
    pending->number = number;
    pending->client = client;
    pending->cell = cell;
    pending->own = own;
    pending->sent = sent;
    pending->idle = idle;
    pending->replied = replied;
    pending->prompting = prompting;
    pending->sent_us = pending->heard_us = gw_clock_us();
    pending->busy_us = busy ? pending->sent_us : 0;
}

static void read_client(replay *self, uint64_t number, kp_serial *in)
{
    gw_client_facts facts = {0};
    kp_serial_text(in, facts.id, sizeof facts.id);
    kp_serial_text(in, facts.name, sizeof facts.name);
    facts.traits = kp_serial_number(in);
    read_caller(in, &facts.caller);
    if (!(in->failed |= !sb_id_is_valid(facts.id)))
        gw_client_recover(self->session, &facts)->number = number;
}

static void drop_cell(replay *self, gw_cell **link)
{
    gw_cell *cell = *link;
    for (gw_pending *each = self->session->pending; each; each = each->next)
        if (each->cell == cell)
            each->cell = NULL, each->own = false;
    *link = cell->next;
    gw_snapshot_forget(&cell->guard);
    gw_cell_destroy(&cell);
}

static void read_end(replay *self, uint64_t number)
{
    gw_cell **cell = link_of_cell(self, number);
    gw_pending *pending = find_request(self, number);
    gw_client *client = find_client(self, number);
    if (*cell)
        drop_cell(self, cell);
    if (pending) {
        gw_pending_unlist(self->session, pending);
        gw_pending_destroy(&pending);
    }
    gw_client_detach(&client);
}

static void read_delivery(replay *self, uint64_t number, kp_serial *in)
{
    uint64_t receiver = kp_serial_number(in);
    in->failed |= !self->message;
    for (gw_client *client = self->session->clients; client && !in->failed; client = client->next)
        if (!receiver || client->number == receiver)
            gw_client_add_missed(client, self->message, number);
}

static void read_position(gw_session *session, bool whole, kp_serial *in)
{
    if (whole)
        gw_position_destroy(&session->position);
    if (!session->position)
        session->position = gw_position_new(NULL);
    gw_position_load(session->position, in);
}

static void read_entry(replay *self, gw_entry_kind kind, uint64_t number, kp_serial *in)
{
    bool about_cell = kind == GW_ENTRY_PROGRESS || kind == GW_ENTRY_OUTPUT;
    gw_cell *cell = about_cell ? *link_of_cell(self, number) : NULL;
    if (kind == GW_ENTRY_FORMAT && number == GW_JOURNAL_FORMAT)
        return;
    if (kind == GW_ENTRY_POSITION) {
        read_position(self->session, number, in);
    } else if (kind == GW_ENTRY_NO_POSITION) {
        gw_position_destroy(&self->session->position);
    } else if (kind == GW_ENTRY_CELL) {
        read_cell(self, number, in);
    } else if (kind == GW_ENTRY_PROGRESS && cell) {
        read_progress(cell, in);
    } else if (kind == GW_ENTRY_REQUEST) {
        read_request(self, number, in);
    } else if (kind == GW_ENTRY_CLIENT) {
        read_client(self, number, in);
    } else if (kind == GW_ENTRY_END) {
        read_end(self, number);
    } else if (kind == GW_ENTRY_MESSAGE) {
        kp_message_release(&self->message);
        self->message = kp_serial_message(in);
    } else if (kind == GW_ENTRY_OUTPUT && cell && self->message) {
        kp_collector_add(cell->collector, self->message);
    } else if (kind == GW_ENTRY_DELIVERY) {
        read_delivery(self, number, in);
    } else {
        in->failed = true;
    }
}

static bool read_commit(void *context, kp_serial *in)
{
    replay *self = context;
    while (in->rest.size && !in->failed) {
        gw_entry_kind kind = (gw_entry_kind)kp_serial_below(in, GW_ENTRY_KINDS);
        uint64_t number = kp_serial_number(in);
        if (!in->failed)
            read_entry(self, kind, number, in);
        if (number > self->session->last_number)
            self->session->last_number = number;
    }
    self->failed = in->failed;
    return !in->failed;
}

static bool has_request(const gw_session *session, const gw_cell *cell)
{
    const gw_pending *pending = session->pending;
    while (pending && pending->cell != cell)
        pending = pending->next;
    return pending;
}

/* `ended` has the ids of the cells whose end is in the audit log. The journal may lack that end. */
static void place_cells(replay *self, const json_t *ended)
{
    gw_session *session = self->session;
    while (self->cells) {
        gw_cell *cell = self->cells;
        bool was_sent = has_request(session, cell), has_ended = json_object_get(ended, cell->id);
        bool was_undoing = !was_sent && cell->queued && cell->status != GW_CELL_QUEUED;
        if (!was_sent && !was_undoing && (has_ended || !cell->queued)) {
            drop_cell(self, &self->cells);
            continue;
        }
        /* A failure would have been committed before its rollback, so it has succeeded. */
        if (has_ended && was_sent && !cell->cut_off)
            gw_snapshot_forget(&cell->guard);
        cell->reported |= has_ended;
        cell->undoing = was_undoing;
        if (cell->cut_off && was_sent)
            cell->status = GW_CELL_RUNNING;
        self->cells = cell->next;
        cell->next = NULL;
        if (cell->queued)
            gw_cell_enqueue(cell);
    }
}

static bool load(gw_session *session, const json_t *ended, gw_error *error)
{
    replay self = {.session = session};
    sb_path path = sb_path_of(GW_JOURNAL_FOLDER "/%s", session->facts.id);
    session->journal.sealed = true;
    int result = gw_logfile_read(path.text, read_commit, &self);
    kp_message_release(&self.message);
    place_cells(&self, ended);
    if (result < 0)
        return gw_fail_disk(error, path.text, -result);
    if (self.failed)
        return gw_fail(error, 500, "storage_failed",
                       "gateway/%s in the state folder cannot be read. Run the newer cellgate that "
                       "wrote it, or remove the file: the session and its files are then kept, and "
                       "its unfinished cells are not.",
                       path.text);
    session->recovered = session->cells || session->pending || session->clients;
    if (!session->recovered) {
        session->journal.sealed = false;
        gw_position_destroy(&session->position);
        gw_journal_remove(session);
    }
    return true;
}

static bool find_ended_cells(gw_gateway *gateway, json_t *ids, gw_error *error)
{
    gw_audit_query query = {.through = gw_audit_head(gateway->audit).seq,
                            .limit = AUDIT_TAIL_RECORDS,
                            .event = "execute.end"};
    query.after = query.through > AUDIT_TAIL_RECORDS ? query.through - AUDIT_TAIL_RECORDS : 0;
    kp_buffer_auto records = {0};
    if (!gw_audit_search(GW_AUDIT_FOLDER, &query, &records, &(int64_t){0}, error))
        return false;
    kp_span record;
    char id[KP_UUID_SIZE];
    for (size_t cursor = 0; kp_json_next(kp_buffer_span(&records), &cursor, NULL, &record);)
        if (kp_json_read_name(kp_json_get(kp_json_get(record, "details"), "id"), id, sizeof id))
            json_object_set_new(ids, id, json_true());
    return true;
}

bool gw_journals_load(gw_core *core, gw_error *error)
{
    (void)mkdir(GW_JOURNAL_FOLDER, 0700); /* Opening it tells. */
    SB_TREE_NAMES names = {0};
    int result = sb_tree_list_path(GW_JOURNAL_FOLDER, &names);
    if (result < 0)
        return gw_fail_disk(error, GW_JOURNAL_FOLDER, -result);
    json_auto_t *ended = json_object();
    bool good = !names.count || find_ended_cells(core->gateway, ended, error);
    for (size_t i = 0; good && i < names.count; i++) {
        gw_session *session = zhashx_lookup(core->by_id, names.items[i]);
        good = !session || load(session, ended, error);
    }
    return good;
}

void gw_journals_remove_unowned(gw_core *core)
{
    SB_TREE_NAMES names = {0};
    SB_TREE_FD folder = open(GW_JOURNAL_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    (void)sb_tree_list(folder, &names); /* The next start tries again, here and below. */
    for (size_t i = 0; i < names.count; i++)
        if (!zhashx_lookup(core->by_id, names.items[i]))
            (void)unlinkat(folder, names.items[i], 0);
}
