/* Keeps a reserve on the disk of the state folder. Workspaces are sparse files, and one that cannot
 * get a block of the host loses a write which it has already accepted. So while the reserve is
 * touched, each workspace is capped at what it holds, and writes fail in good time. */
#include <sys/param.h>
#include <sys/statvfs.h>

#include "gateway/session/internal.h"

/* A small disk keeps at most this share of itself free. */
#define LARGEST_SHARE 10
/* The caps are lifted at this much above the reserve, so that they do not come and go. */
#define RECOVERY_SHARE 4
#define RETRY_US (5 * GW_SECOND_US)

/* What is free beyond the reserve, which may be negative. */
static int64_t spare_bytes(const gw_core *core, int64_t *reserve)
{
    struct statvfs disk;
    *reserve = core->gateway->config->min_free_disk_mb * GW_MB;
    /* Only an image has a cap to lower, and a file system may report no size. */
    if (!core->host->mke2fs[0] || !*reserve || statvfs(".", &disk) < 0 || !disk.f_blocks)
        return INT64_MAX;
    *reserve = MIN(*reserve, (int64_t)(disk.f_blocks * disk.f_frsize) / LARGEST_SHARE);
    return (int64_t)(disk.f_bavail * disk.f_frsize) - *reserve;
}

static void capped(void *context, sb_answer *answer, const gw_error *error)
{
    (void)answer;
    gw_op *op = context;
    if (error)
        op->session->core->recap_us = gw_clock_us() + RETRY_US;
    gw_op_finish(op, error);
}

/* A volume that is closed gets its cap when it is opened. */
static void cap(gw_op *op)
{
    if (op->session->workspace < 0)
        gw_op_finish(op, NULL);
    else
        gw_op_open_volume(op, capped);
}

static void recapped(void *session, const gw_error *error)
{
    (void)error;
    ((gw_session *)session)->recaps--;
}

void gw_room_recap(gw_session *session)
{
    static const gw_op_kind kind = {.name = "cap", .run = cap};
    session->recaps++;
    gw_op_add(session, &kind, GW_SELF, false, recapped, session);
}

void gw_room_check(gw_core *core)
{
    int64_t reserve, spare = spare_bytes(core, &reserve);
    bool cramped = spare < (core->cramped ? reserve / RECOVERY_SHARE : 0);
    if (cramped != core->cramped) {
        gw_log(cramped ? GW_LOG_WARNING : GW_LOG_INFO, cramped ? "disk.low" : "disk.recovered",
               "state_dir", core->gateway->config->state_dir);
        core->cramped = cramped;
        gw_launcher_set_cramped(core->kernels.launcher, cramped);
    } else if (!core->recap_us || gw_clock_us() < core->recap_us) {
        return;
    }
    core->recap_us = 0;
    for (gw_session *session = core->first; session; session = session->next)
        gw_room_recap(session);
}

bool gw_room_admit(gw_core *core, int64_t bytes, gw_error *error)
{
    /* The reserve is also there for the sessions that a stop has to save. */
    if (core->stopping)
        return true;
    gw_room_check(core);
    int64_t reserve;
    if (!core->cramped && spare_bytes(core, &reserve) >= bytes)
        return true;
    return gw_fail(error, 507, "disk_full",
                   "The disk of the gateway's state folder is nearly full, and min_free_disk_mb of "
                   "it are kept free. Free some space there and try again.");
}
