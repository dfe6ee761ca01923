#include "gateway/store/records.h"

#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/store/database.h"

#define FILE_NAME "state.db"

struct gw_records {
    gw_database *database;
};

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

gw_records *gw_records_open(gw_gateway *gateway, gw_error *error)
{
    gw_records *records = gw_alloc(sizeof *records);
    gw_database_plan plan = {FILE_NAME, migrations, statements, gateway->loop};
    records->database = gw_database_open(&plan, error);
    if (!records->database)
        gw_records_destroy(&records);
    return records;
}

void gw_records_destroy(gw_records **records_p)
{
    if (!*records_p)
        return;
    gw_database_destroy(&(*records_p)->database);
    free(*records_p);
    *records_p = NULL;
}

bool gw_records_put(gw_records *records, const char *kind, const char *id, const json_t *record,
                    gw_error *error)
{
    gw_text_auto *body = json_dumps(record, JSON_COMPACT);
    if (!body)
        return gw_fail(error, 500, "storage_failed", "The %s %s cannot be written as JSON.", kind,
                       id);
    gw_statement_auto *put = gw_database_statement(records->database, PUT);
    gw_statement_bind_text(put, 1, kind);
    gw_statement_bind_text(put, 2, id);
    gw_statement_bind_text(put, 3, body);
    return gw_database_step(records->database, put, error) == 0;
}

bool gw_records_delete(gw_records *records, const char *kind, const char *id, gw_error *error)
{
    gw_statement_auto *delete = gw_database_statement(records->database, DELETE);
    gw_statement_bind_text(delete, 1, kind);
    gw_statement_bind_text(delete, 2, id);
    return gw_database_step(records->database, delete, error) == 0;
}

void gw_records_sync(gw_records *records, gw_done *done, void *context)
{
    gw_database_sync(records->database, done, context);
}

json_t *gw_records_load(gw_records *records, const char *kind, gw_error *error)
{
    json_auto_t *all = gw_must(json_object());
    gw_statement_auto *load = gw_database_statement(records->database, LOAD);
    gw_statement_bind_text(load, 1, kind);
    int step;
    while ((step = gw_database_step(records->database, load, error)) > 0) {
        kp_span id = gw_statement_column(load, 0), body = gw_statement_column(load, 1);
        json_t *record = json_loadb(body.data, body.size, JSON_ALLOW_NUL, NULL);
        /* Going on without it would have the gateway clear away what the record owns. */
        if (json_object_setn_new(all, id.data, id.size, record) < 0) {
            gw_fail(error, 500, "storage_failed",
                    "The %s %.*s in " FILE_NAME " is damaged. Restore the file from a backup, or "
                    "delete that row of the table `records`.",
                    kind, (int)id.size, id.data);
            return NULL;
        }
    }
    return step < 0 ? NULL : json_incref(all);
}
