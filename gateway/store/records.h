/* What the gateway must find again after a restart: JSON objects by kind and id. They are kept in
 * SQLite, or in a cluster (gateway/backend/kubernetes/records.c). */
#pragma once

#include <jansson.h>

#include "gateway/base/error.h"
#include "gateway/base/gateway.h"

typedef struct gw_records gw_records;

/* The first member of a store, for the functions below. `put` deletes for a NULL record. */
struct gw_records {
    bool (*put)(gw_records *records, const char *kind, const char *id, const json_t *record,
                gw_error *error);
    void (*sync)(gw_records *records, gw_done *done, void *context);
    json_t *(*load)(gw_records *records, const char *kind, gw_error *error);
    void (*destroy)(gw_records *records);
    bool writes_behind; /* A change survives the death of the process only once it is synced. */
};

/* The working folder is the gateway's part of the state folder. If that folder is in use, a
 * database that is missing, empty or damaged is refused, unless the operator has said to recover.
 */
gw_records *gw_records_open(gw_gateway *gateway, bool folder_in_use, gw_error *error);
void gw_records_destroy(gw_records **records_p);

/* These wait for no disk. Once they return, the change survives the death of the process, unless
 * the store writes behind. A full disk gives 507. Deleting what is not there succeeds. */
bool gw_records_put(gw_records *records, const char *kind, const char *id, const json_t *record,
                    gw_error *error);
bool gw_records_delete(gw_records *records, const char *kind, const char *id, gw_error *error);
/* Makes every change so far survive the loss of power. */
void gw_records_sync(gw_records *records, gw_done *done, void *context);

/* A new object of every record of the kind by its id, in the order of their first put. */
json_t *gw_records_load(gw_records *records, const char *kind, gw_error *error);
