#include "gateway/store/records.h"

#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/store/database.h"

#define FILE_NAME "state.db"

typedef struct {
    gw_records records;
    gw_database *database;
} store;

static const char *const migrations[] = {
    "CREATE TABLE records (position INTEGER PRIMARY KEY, kind TEXT NOT NULL, id TEXT NOT NULL,"
    "                      body TEXT NOT NULL, UNIQUE (kind, id))",
    NULL,
};

enum { PUT, DELETE, LOAD };

static const char *const statements[] = {
    [PUT] = ("INSERT INTO records (kind, id, body) VALUES (?1, ?2, ?3)"
             " ON CONFLICT (kind, id) DO UPDATE SET body = ?3"),
    [DELETE] = "DELETE FROM records WHERE kind = ?1 AND id = ?2",
    [LOAD] = "SELECT id, body FROM records WHERE +kind = ?1 ORDER BY position",
    NULL,
};

static gw_database *database_of(gw_records *records)
{
    return ((store *)records)->database;
}

static bool delete_row(gw_records *records, const char *kind, const char *id, gw_error *error)
{
    gw_statement_auto *delete = gw_database_statement(database_of(records), DELETE);
    gw_statement_bind_text(delete, 1, kind);
    gw_statement_bind_text(delete, 2, id);
    return gw_database_step(database_of(records), delete, error) == 0;
}

static bool put_row(gw_records *records, const char *kind, const char *id, const json_t *record,
                    gw_error *error)
{
    if (!record)
        return delete_row(records, kind, id, error);
    gw_text_auto *body = json_dumps(record, JSON_COMPACT);
    if (!body)
        return gw_fail(error, 500, "storage_failed", "The %s %s cannot be written as JSON.", kind,
                       id);
    gw_statement_auto *put = gw_database_statement(database_of(records), PUT);
    gw_statement_bind_text(put, 1, kind);
    gw_statement_bind_text(put, 2, id);
    gw_statement_bind_text(put, 3, body);
    return gw_database_step(database_of(records), put, error) == 0;
}

static void sync_rows(gw_records *records, gw_done *done, void *context)
{
    gw_database_sync(database_of(records), done, context);
}

static json_t *load_rows(gw_records *records, const char *kind, gw_error *error)
{
    json_auto_t *all = gw_must(json_object());
    gw_statement_auto *load = gw_database_statement(database_of(records), LOAD);
    gw_statement_bind_text(load, 1, kind);
    int step;
    while ((step = gw_database_step(database_of(records), load, error)) > 0) {
        kp_span id = gw_statement_column(load, 0), body = gw_statement_column(load, 1);
        json_t *record = json_loadb(body.data, body.size, JSON_ALLOW_NUL, NULL);
        gw_text_auto *key = gw_must(strndup(id.data, id.size));
        /* Going on without it would have the gateway clear away what the record owns. */
        if (json_object_set_new(all, key, record) < 0) {
            gw_fail(error, 500, "storage_failed",
                    "The %s %.*s in " FILE_NAME " is damaged. Restore the file from a backup, or "
                    "delete that row of the table `records`.",
                    kind, (int)id.size, id.data);
            return NULL;
        }
    }
    return step < 0 ? NULL : json_incref(all);
}

static void destroy(gw_records *records)
{
    gw_database_destroy(&((store *)records)->database);
    free(records);
}

gw_records *gw_records_open(gw_gateway *gateway, gw_error *error)
{
    gw_database_plan plan = {FILE_NAME, migrations, statements, gateway->loop};
    gw_database *database = gw_database_open(&plan, error);
    if (!database)
        return NULL;
    store *self = gw_alloc(sizeof *self);
    *self = (store){{put_row, sync_rows, load_rows, destroy, .writes_behind = false}, database};
    return &self->records;
}

void gw_records_destroy(gw_records **records_p)
{
    if (*records_p)
        (*records_p)->destroy(*records_p);
    *records_p = NULL;
}

bool gw_records_put(gw_records *records, const char *kind, const char *id, const json_t *record,
                    gw_error *error)
{
    return record ? records->put(records, kind, id, record, error)
                  : gw_fail(error, 500, "storage_failed", "The %s %s has no record.", kind, id);
}

bool gw_records_delete(gw_records *records, const char *kind, const char *id, gw_error *error)
{
    return records->put(records, kind, id, NULL, error);
}

void gw_records_sync(gw_records *records, gw_done *done, void *context)
{
    records->sync(records, done, context);
}

json_t *gw_records_load(gw_records *records, const char *kind, gw_error *error)
{
    return records->load(records, kind, error);
}
