#include "gateway/store/tally.h"

#include <stdio.h>

#include "gateway/base/memory.h"

static void period_ended(void *context)
{
    gw_tally_flush(context);
}

void gw_tally_init(gw_tally *tally, gw_gateway *gateway, const gw_tally_plan *plan,
                   const char *tenant, const char *session)
{
    *tally = (gw_tally){.gateway = gateway, .plan = plan};
    snprintf(tally->tenant, sizeof tally->tenant, "%s", tenant);
    snprintf(tally->session, sizeof tally->session, "%s", session);
    gw_timer_init(&tally->timer, gateway->loop, period_ended, tally);
}

bool gw_tally_write(gw_tally *tally, const char *subject, const gw_audit_entry *entry,
                    gw_error *error)
{
    const gw_tally_plan *plan = tally->plan;
    if (!tally->seen) {
        tally->seen = gw_must(json_object());
        gw_timer_start(&tally->timer, plan->period_ms);
    }
    json_int_t count = json_integer_value(json_object_get(tally->seen, subject));
    if (!count && json_object_size(tally->seen) >= plan->subjects) {
        json_decref(entry->details);
        tally->unnamed += !plan->strict;
        return !plan->strict ||
               gw_fail(error, 429, "rate_limited", "The limit is %zu different ones in %lld s.",
                       plan->subjects, (long long)(plan->period_ms / 1000));
    }
    if (count >= plan->records_each)
        json_decref(entry->details);
    else if (!gw_audit_write(tally->gateway->audit, entry, error))
        return false;
    json_object_set_new(tally->seen, subject, json_integer(count + 1));
    return true;
}

void gw_tally_flush(gw_tally *tally)
{
    gw_timer_stop(&tally->timer);
    json_auto_t *counts = gw_must(json_object());
    json_int_t total = tally->unnamed;
    const char *subject;
    json_t *seen;
    json_object_foreach (tally->seen, subject, seen) {
        json_int_t left_out = json_integer_value(seen) - tally->plan->records_each;
        if (left_out <= 0)
            continue;
        json_object_set_new(counts, subject, json_integer(left_out));
        total += left_out;
    }
    json_decref(tally->seen);
    tally->seen = NULL;
    tally->unnamed = 0;
    if (!total)
        return;
    gw_audit_entry summary = {.event = tally->plan->summary_event,
                              .caller = GW_SELF,
                              .tenant = tally->tenant,
                              .session = tally->session,
                              .details = json_pack("{sIsO}", "count", total, "counts", counts)};
    (void)gw_audit_write(tally->gateway->audit, &summary, NULL); /* A failure is logged. */
}
