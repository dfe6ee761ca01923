/* The file behind history.h. Every function waits for the disk. */
#pragma once

#include "gateway/store/database.h"
#include "gateway/store/history.h"

gw_database *gw_history_tables_open(gw_error *error);

/* The number of the last change that the file holds. */
bool gw_history_tables_get_applied(gw_database *tables, int64_t *number, gw_error *error);

/* These five need a transaction, which a failure rolls back. */
bool gw_history_tables_set_applied(gw_database *tables, int64_t number, gw_error *error);
bool gw_history_tables_add(gw_database *tables, const char *session, const gw_history_cell *cell,
                           gw_error *error);
/* Counts a cell that is not kept. */
bool gw_history_tables_omit(gw_database *tables, const char *session, gw_error *error);
bool gw_history_tables_copy(gw_database *tables, const char *from, const char *to, gw_error *error);
bool gw_history_tables_drop(gw_database *tables, const char *session, gw_error *error);

/* Appends nothing if there is no such cell. */
bool gw_history_tables_find(gw_database *tables, const char *session, kp_span cell_id,
                            kp_buffer *result, gw_error *error);
bool gw_history_tables_read(gw_database *tables, const char *session,
                            const gw_history_reader *reader, void *context, gw_error *error);
