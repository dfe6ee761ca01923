/* One SQLite file in the working folder, in WAL mode. A commit survives the death of the process at
 * once, and the loss of power after the next checkpoint or gw_database_sync. One thread at a time
 * may use a database. Failures are 507 `disk_full`, which passes once there is room, or 500
 * `storage_failed`. Nothing is logged here. */
#pragma once

#include <sqlite3.h>

#include "gateway/base/error.h"
#include "gateway/base/loop.h"
#include "kernelproto/span.h"

typedef struct gw_database gw_database;

/* What it points to must outlive the database. */
typedef struct {
    const char *name; /* Relative. The file is made with mode 0600 and incremental auto_vacuum. */
    /* SQL scripts, ending with NULL. Number n takes the file from version n to n + 1, so the list
     * only ever grows. A file of a later version is refused. */
    const char *const *migrations;
    const char *const *statements; /* Prepared once. Ends with NULL. */
    /* For a database that the loop uses: checkpoints then run on a worker. NULL for one that only
     * workers use, whose commits do their own. */
    gw_loop *loop;
    const char *remedy; /* Sentences that tell the operator what to do if it is damaged. */
    bool must_be_whole; /* It is not made, and is checked from end to end. */
} gw_database_plan;

#define GW_DATABASE_DAMAGED "database_damaged"

/* Opening and destroying wait for the disk. A file that is of no use gives that code. */
gw_database *gw_database_open(const gw_database_plan *plan, gw_error *error);
void gw_database_destroy(gw_database **database_p);

/* One of the plan's statements. Keep it in a gw_statement_auto, which resets it at the end of the
 * scope: one that is left on a row stops the WAL from being reused. */
sqlite3_stmt *gw_database_statement(gw_database *database, size_t index);
void gw_statement_reset(sqlite3_stmt **statement_p);
#define gw_statement_auto __attribute__((cleanup(gw_statement_reset))) sqlite3_stmt

/* Parameters count from 1. The bytes are borrowed until the reset. */
void gw_statement_bind_text(sqlite3_stmt *statement, int parameter, const char *text);
void gw_statement_bind_bytes(sqlite3_stmt *statement, int parameter, kp_span bytes);
/* Columns count from 0. The bytes are borrowed until the next step. */
kp_span gw_statement_column(sqlite3_stmt *statement, int column);

/* 1 for a row, 0 at the end, -1 for a failure. */
int gw_database_step(gw_database *database, sqlite3_stmt *statement, gw_error *error);
/* Runs fixed SQL. A failure rolls back the open transaction, here and in gw_database_step. Begin
 * one with "BEGIN IMMEDIATE". */
bool gw_database_run(gw_database *database, const char *sql, gw_error *error);

/* Makes every commit so far survive the loss of power. Needs the plan's loop. */
void gw_database_sync(gw_database *database, gw_done *done, void *context);
