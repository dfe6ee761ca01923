#include "gateway/store/history_tables.h"

#include <string.h>

#define REMEDY                                                                                     \
    "Restore it from a backup, or move it away: sessions and their files are then kept, and only " \
    "the results of past cells are gone."

/* A cell is stored once, however many forks and snapshots have it, and goes with its last entry. */
static const char *const migrations[] = {
    "CREATE TABLE cells(number INTEGER PRIMARY KEY, id BLOB NOT NULL, door BLOB NOT NULL,"
    "  ended_unix_us INTEGER NOT NULL, code BLOB NOT NULL, result BLOB NOT NULL);"
    "CREATE INDEX cells_by_id ON cells(id);"
    "CREATE TABLE entries(session TEXT NOT NULL, cell INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    "  PRIMARY KEY(session, cell)) WITHOUT ROWID;"
    "CREATE INDEX entries_by_cell ON entries(cell);"
    "CREATE TABLE totals(session TEXT PRIMARY KEY, cells INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    "  omitted INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE TRIGGER release AFTER DELETE ON entries"
    "  WHEN NOT EXISTS(SELECT 1 FROM entries WHERE cell = old.cell)"
    "  BEGIN DELETE FROM cells WHERE number = old.cell; END",
    "CREATE TABLE applied(number INTEGER NOT NULL); INSERT INTO applied VALUES(0)",
    NULL,
};

enum {
    ADD_CELL,
    ADD_ENTRY,
    CHANGE_TOTALS,
    DROP_OLDEST,
    COPY_ENTRIES,
    COPY_TOTALS,
    DROP_ENTRIES,
    DROP_TOTALS,
    FIND,
    READ_OMITTED,
    READ_CELLS,
    HAS_CELL,
    GET_APPLIED,
    SET_APPLIED,
    STATEMENTS,
};

/* The first parameter is the session, wherever there is one. */
static const char *const statements[STATEMENTS + 1] = {
    [ADD_CELL] = "INSERT INTO cells VALUES(NULL, ?1, ?2, ?3, ?4, ?5)",
    [ADD_ENTRY] = "INSERT INTO entries VALUES(?1, last_insert_rowid(), ?2)",
    [CHANGE_TOTALS] = "INSERT INTO totals VALUES(?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET"
                      " cells = cells + ?2, bytes = bytes + ?3, omitted = omitted + ?4"
                      " RETURNING cells, bytes",
    [DROP_OLDEST] = "DELETE FROM entries WHERE session = ?1 AND"
                    " cell = (SELECT min(cell) FROM entries WHERE session = ?1) RETURNING bytes",
    [COPY_ENTRIES] = "INSERT INTO entries SELECT ?2, cell, bytes FROM entries WHERE session = ?1",
    [COPY_TOTALS] = "INSERT INTO totals SELECT ?2, cells, bytes, omitted FROM totals"
                    " WHERE session = ?1",
    [DROP_ENTRIES] = "DELETE FROM entries WHERE session = ?1",
    [DROP_TOTALS] = "DELETE FROM totals WHERE session = ?1",
    [FIND] = "SELECT result FROM cells WHERE id = ?2 AND"
             " EXISTS(SELECT 1 FROM entries WHERE session = ?1 AND cell = number)"
             " ORDER BY number DESC LIMIT 1",
    [READ_OMITTED] = "SELECT omitted FROM totals WHERE session = ?1",
    [READ_CELLS] = "SELECT id, door, code, result, ended_unix_us FROM entries"
                   " JOIN cells ON number = cell WHERE session = ?1 ORDER BY cell",
    [HAS_CELL] = "SELECT 1 FROM cells WHERE id = ?2 AND"
                 " EXISTS(SELECT 1 FROM entries WHERE session = ?1 AND cell = number) LIMIT 1",
    [GET_APPLIED] = "SELECT number FROM applied",
    [SET_APPLIED] = "UPDATE applied SET number = ?1",
};

gw_database *gw_history_tables_open(gw_error *error)
{
    return gw_database_open(&(gw_database_plan){.name = "history.db",
                                                .remedy = REMEDY,
                                                .migrations = migrations,
                                                .statements = statements},
                            error);
}

static sqlite3_stmt *about(gw_database *tables, size_t index, const char *session)
{
    sqlite3_stmt *statement = gw_database_statement(tables, index);
    gw_statement_bind_text(statement, 1, session);
    return statement;
}

/* Runs a statement that gives at most one row, and reads `count` numbers from it. */
static bool run(gw_database *tables, sqlite3_stmt *statement, int64_t *row, int count,
                gw_error *error)
{
    int step = gw_database_step(tables, statement, error);
    for (int i = 0; step > 0 && i < count; i++)
        row[i] = sqlite3_column_int64(statement, i);
    if (step > 0)
        step = gw_database_step(tables, statement, error);
    gw_statement_reset(&statement);
    return step >= 0;
}

bool gw_history_tables_get_applied(gw_database *tables, int64_t *number, gw_error *error)
{
    return run(tables, gw_database_statement(tables, GET_APPLIED), number, 1, error);
}

bool gw_history_tables_set_applied(gw_database *tables, int64_t number, gw_error *error)
{
    sqlite3_stmt *update = gw_database_statement(tables, SET_APPLIED);
    sqlite3_bind_int64(update, 1, number);
    return run(tables, update, NULL, 0, error);
}

enum { CELLS, BYTES, TOTALS };

static bool change_totals(gw_database *tables, const char *session, int cells, int64_t bytes,
                          int omitted, int64_t totals[TOTALS], gw_error *error)
{
    sqlite3_stmt *change = about(tables, CHANGE_TOTALS, session);
    sqlite3_bind_int(change, 2, cells);
    sqlite3_bind_int64(change, 3, bytes);
    sqlite3_bind_int(change, 4, omitted);
    return run(tables, change, totals, TOTALS, error);
}

bool gw_history_tables_add(gw_database *tables, const char *session, const gw_history_cell *cell,
                           gw_error *error)
{
    int64_t known = 0;
    sqlite3_stmt *search = about(tables, HAS_CELL, session);
    gw_statement_bind_bytes(search, 2, cell->id);
    if (!run(tables, search, &known, 1, error) || known)
        return known;
    sqlite3_stmt *insert = gw_database_statement(tables, ADD_CELL);
    gw_statement_bind_bytes(insert, 1, cell->id);
    gw_statement_bind_bytes(insert, 2, cell->door);
    sqlite3_bind_int64(insert, 3, cell->ended_unix_us);
    gw_statement_bind_bytes(insert, 4, cell->code);
    gw_statement_bind_bytes(insert, 5, cell->result);
    if (!run(tables, insert, NULL, 0, error))
        return false;
    int64_t bytes = (int64_t)(cell->id.size + cell->code.size + cell->result.size);
    int64_t totals[TOTALS] = {0};
    insert = about(tables, ADD_ENTRY, session);
    sqlite3_bind_int64(insert, 2, bytes);
    bool good = run(tables, insert, NULL, 0, error) &&
                change_totals(tables, session, 1, bytes, 0, totals, error);
    while (good && totals[CELLS] > 1 &&
           (totals[CELLS] > GW_HISTORY_MAX_CELLS || totals[BYTES] > (int64_t)GW_HISTORY_MAX_BYTES))
        good = run(tables, about(tables, DROP_OLDEST, session), &bytes, 1, error) &&
               change_totals(tables, session, -1, -bytes, 1, totals, error);
    return good;
}

bool gw_history_tables_omit(gw_database *tables, const char *session, gw_error *error)
{
    int64_t totals[TOTALS];
    return change_totals(tables, session, 0, 0, 1, totals, error);
}

bool gw_history_tables_drop(gw_database *tables, const char *session, gw_error *error)
{
    return run(tables, about(tables, DROP_ENTRIES, session), NULL, 0, error) &&
           run(tables, about(tables, DROP_TOTALS, session), NULL, 0, error);
}

static bool copy_rows(gw_database *tables, size_t index, const char *from, const char *to,
                      gw_error *error)
{
    sqlite3_stmt *copy = about(tables, index, from);
    gw_statement_bind_text(copy, 2, to);
    return run(tables, copy, NULL, 0, error);
}

bool gw_history_tables_copy(gw_database *tables, const char *from, const char *to, gw_error *error)
{
    return !strcmp(from, to) || (gw_history_tables_drop(tables, to, error) &&
                                 copy_rows(tables, COPY_ENTRIES, from, to, error) &&
                                 copy_rows(tables, COPY_TOTALS, from, to, error));
}

bool gw_history_tables_find(gw_database *tables, const char *session, kp_span cell_id,
                            kp_buffer *result, gw_error *error)
{
    gw_statement_auto *find = about(tables, FIND, session);
    gw_statement_bind_bytes(find, 2, cell_id);
    int step = gw_database_step(tables, find, error);
    if (step > 0)
        kp_buffer_add(result, gw_statement_column(find, 0));
    return step >= 0;
}

bool gw_history_tables_read(gw_database *tables, const char *session,
                            const gw_history_reader *reader, void *context, gw_error *error)
{
    int64_t omitted = 0;
    if (!run(tables, about(tables, READ_OMITTED, session), &omitted, 1, error))
        return false;
    reader->begin(context, omitted);
    gw_statement_auto *cells = about(tables, READ_CELLS, session);
    int step;
    while ((step = gw_database_step(tables, cells, error)) > 0)
        reader->cell(context, &(gw_history_cell){.id = gw_statement_column(cells, 0),
                                                 .door = gw_statement_column(cells, 1),
                                                 .code = gw_statement_column(cells, 2),
                                                 .result = gw_statement_column(cells, 3),
                                                 .ended_unix_us = sqlite3_column_int64(cells, 4)});
    return step == 0;
}
