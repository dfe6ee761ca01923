/* What happens to sessions with time: expiry, freezing, and hibernation when they idle or when
 * memory is short. */
#include <malloc.h>

#include "gateway/session/internal.h"
#include "gateway/store/records.h"
#include "sandbox/smallfile.h"

#define ROUND_MS 200
#define SYNC_INTERVAL_US GW_SECOND_US
#define HIBERNATION_RETRY_US (60 * GW_SECOND_US)
/* A session that was just used is about to be used again, whatever the pressure. */
#define LEAST_REST_US GW_SECOND_US
/* A kernel that takes longer to say whether it works is taken to work. */
#define COUNT_LIMIT_US (2 * GW_SECOND_US)
#define MAX_EVICTIONS 4
#define KEPT_FREE_HEAP_BYTES ((size_t)8 << 20)

static bool has_passed(double limit_s, int64_t since_us, int64_t now_us)
{
    return limit_s > 0 && (double)(now_us - since_us) >= limit_s * GW_SECOND_US;
}

static bool is_at_rest(const gw_session *self)
{
    return !self->running && !self->ops && !self->cells && !self->pending && !self->leases &&
           !self->orphaned;
}

static void count(gw_session *self)
{
    if (self->counting) {
        /* Or it would stay the least recently used for good, and no other would make room. */
        if (gw_clock_us() - self->count_asked_us > COUNT_LIMIT_US)
            gw_session_use(self);
        return;
    }
    self->counting = true;
    self->count_asked_us = gw_clock_us();
    self->counted_from_us = self->last_used_us;
    gw_kernel_count(self->kernel);
}

void gw_upkeep_counted(void *session, bool working)
{
    gw_session *self = session;
    self->counting = false;
    if (working)
        gw_session_use(self);
    else
        self->quiet = self->counted_from_us == self->last_used_us;
}

static void hibernated(void *context, const gw_error *error)
{
    gw_session *self = context;
    self->evicting = false;
    if (!error || self->facts.deleted || self->core->stopping)
        return;
    self->next_hibernation_us = gw_clock_us() + HIBERNATION_RETRY_US;
    gw_log(GW_LOG_WARNING, "session.not_hibernated", "session", self->facts.id, "code",
           error->code);
}

static bool may_hibernate(const gw_session *self, int64_t now_us)
{
    return self->kernel && is_at_rest(self) && self->core->host->checkpoints &&
           now_us >= self->next_hibernation_us;
}

/* It is first asked whether anything works in the background, unless it is frozen and cannot say.
 */
static void evict(gw_session *self)
{
    if (!self->quiet && !self->paused && !gw_kernel_is_frozen(self->kernel)) {
        count(self);
        return;
    }
    self->evicting = true;
    gw_op_add(self, &gw_op_hibernate, GW_SELF, false, hibernated, self);
}

static void rest(gw_session *self, int64_t now_us)
{
    const gw_config *config = self->core->gateway->config;
    if (may_hibernate(self, now_us) &&
        has_passed(config->hibernate_after_s, self->last_used_us, now_us)) {
        evict(self);
    } else if (self->kernel && is_at_rest(self) && self->core->host->cgroups.version &&
               !gw_kernel_is_frozen(self->kernel) &&
               has_passed(config->freeze_after_s, self->last_used_us, now_us)) {
        if (self->quiet)
            (void)gw_session_freeze(self); /* The next round tries again. */
        else
            count(self);
    }
}

static void look_after(gw_session *self, int64_t now_us, int64_t unix_us)
{
    const gw_session_facts *facts = &self->facts;
    if (self->creating)
        return;
    if (facts->expires_unix_us && unix_us >= facts->expires_unix_us) {
        gw_session_end(self, GW_SELF, "its ttl ran out", NULL, NULL);
    } else if (is_at_rest(self) &&
               has_passed(facts->idle_timeout_s, facts->last_activity_unix_us, unix_us)) {
        gw_session_end(self, GW_SELF, "its idle_timeout ran out", NULL, NULL);
    } else {
        if (self->kernel && !gw_kernel_is_frozen(self->kernel))
            gw_kernel_check_memory(self->kernel);
        if (!self->kernel && self->pending)
            gw_session_wake_up(self); /* It may be time for another try. */
        rest(self, now_us);
        gw_cells_check(self, now_us);
        gw_pending_check(self, now_us);
        gw_journal_check(self, now_us);
    }
}

static int64_t held_by(const gw_session *self)
{
    if (!self->kernel)
        return gw_session_state(self) == GW_STARTING ? GW_USUAL_MEMORY_BYTES : 0;
    int64_t bytes = gw_session_memory_bytes(self);
    return bytes ? bytes : GW_USUAL_MEMORY_BYTES;
}

static int64_t shortfall(const gw_core *core)
{
    const gw_config *config = core->gateway->config;
    char text[512];
    const char *line =
        config->min_free_memory_mb && !sb_smallfile_read("/proc", "meminfo", text, sizeof text)
            ? strstr(text, "MemAvailable:")
            : NULL;
    int64_t free_bytes = line ? strtoll(strchr(line, ':') + 1, NULL, 10) * 1024 : 0;
    int64_t lacking = line ? config->min_free_memory_mb * GW_MB - free_bytes : 0;
    if (!config->memory_budget_mb)
        return lacking;
    int64_t excess = -config->memory_budget_mb * GW_MB;
    for (const gw_session *self = core->first; self; self = self->next)
        excess += held_by(self);
    for (size_t i = 0; i < config->template_count; i++)
        for (const gw_spare *spare = core->templates[i].pool; spare; spare = spare->next)
            excess += spare->memory_bytes ? spare->memory_bytes : GW_USUAL_MEMORY_BYTES;
    return excess > lacking ? excess : lacking;
}

static gw_session *least_recently_used(const gw_core *core, int64_t after_us, int64_t now_us)
{
    gw_session *oldest = NULL;
    for (gw_session *self = core->first; self; self = self->next)
        if (may_hibernate(self, now_us) && self->last_used_us > after_us &&
            now_us - self->last_used_us >= LEAST_REST_US &&
            (!oldest || self->last_used_us < oldest->last_used_us))
            oldest = self;
    return oldest;
}

static void relieve_pressure(gw_core *core, int64_t now_us)
{
    int64_t lacking = shortfall(core), after_us = 0;
    int evictions = 0;
    for (const gw_session *self = core->first; lacking > 0 && self; self = self->next) {
        lacking -= self->evicting ? held_by(self) : 0;
        evictions += self->evicting;
    }
    for (gw_session *next; lacking > 0 && evictions++ < MAX_EVICTIONS &&
                           (next = least_recently_used(core, after_us, now_us));) {
        after_us = next->last_used_us;
        lacking -= held_by(next);
        evict(next);
    }
}

static void synced(void *context, const gw_error *error)
{
    gw_core *core = context;
    core->unsynced |= error != NULL;
    core->operations--;
}

/* What was kept for frontends that left is many small blocks, which glibc never gives back. */
static void trim_heap(gw_core *core)
{
    if (core->heap_has_shrunk && mallinfo2().fordblks > KEPT_FREE_HEAP_BYTES)
        malloc_trim(0);
    core->heap_has_shrunk = false;
}

static void run_round(void *context)
{
    gw_core *core = context;
    int64_t now_us = gw_clock_us(), unix_us = gw_unix_us();
    gw_timer_start(&core->upkeep, ROUND_MS);
    gw_session *self = core->first ? gw_session_hold(core->first) : NULL;
    while (self) {
        look_after(self, now_us, unix_us);
        gw_session *next = gw_session_next(core->gateway, GW_SELF, self);
        gw_session_release(&self);
        self = next ? gw_session_hold(next) : NULL;
    }
    gw_room_check(core);
    if (core->first)
        relieve_pressure(core, now_us);
    if (now_us < core->next_sync_us)
        return;
    core->next_sync_us = now_us + SYNC_INTERVAL_US;
    gw_snapshots_expire(core);
    trim_heap(core);
    if (core->unsynced) {
        core->unsynced = false;
        core->operations++;
        gw_records_sync(core->gateway->records, synced, core);
    }
}

void gw_upkeep_start(gw_core *core)
{
    gw_timer_init(&core->upkeep, core->gateway->loop, run_round, core);
    gw_timer_start(&core->upkeep, 0);
}
