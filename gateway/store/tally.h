/* Audit records that a stranger or a sandbox can cause at will. In each period, the first few of
 * each of the first few subjects are written. The rest are counted, and one more record gives the
 * counts when the period ends. So no flood fills the disk or pushes other records out. */
#pragma once

#include "gateway/base/loop.h"
#include "gateway/store/audit.h"
#include "kernelproto/message.h"

typedef struct {
    const char *summary_event;
    int64_t period_ms;
    size_t subjects;
    int64_t records_each;
    /* One that has no room among the subjects fails with 429, so that none goes unnamed. */
    bool strict;
} gw_tally_plan;

/* It lives inside its owner. */
typedef struct {
    gw_gateway *gateway;
    const gw_tally_plan *plan;
    json_t *seen; /* Counts by subject. NULL between periods. */
    int64_t unnamed;
    char tenant[GW_NAME_SIZE], session[KP_UUID_SIZE];
    gw_timer timer;
} gw_tally;

/* `plan` must be static. `tenant` and `session`, which may be "", are those of the summary. */
void gw_tally_init(gw_tally *tally, gw_gateway *gateway, const gw_tally_plan *plan,
                   const char *tenant, const char *session);
/* As gw_audit_write. `subject` is UTF-8. */
bool gw_tally_write(gw_tally *tally, const char *subject, const gw_audit_entry *entry,
                    gw_error *error);
/* Ends the period now. Call it before the tally's memory goes. */
void gw_tally_flush(gw_tally *tally);
