#include "gateway/session/files_errand.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/backend/kubernetes/files.h"
#include "gateway/base/fields.h"
#include "gateway/base/log.h"
#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "gateway/session/side_work.h"
#include "gateway/store/records.h"
#include "kernelproto/text.h"

#define MAX_QUOTED_PATH 1024

static const struct {
    int number;
    unsigned status;
    const char *code, *text;
} causes[] = {
    {ENOENT, 404, "file_not_found", "does not exist in the workspace."},
    {EXDEV, 403, "outside_workspace",
     "leads out of the workspace. Give a relative path, or one under /workspace or /home/user."},
    {EACCES, 403, "permission_denied", "is barred by its permissions. Change them with chmod."},
    {EPERM, 403, "permission_denied", "is barred by its permissions. Change them with chmod."},
    {ENOTDIR, 409, "not_a_folder", "needs a folder where there is a file."},
    {EISDIR, 409, "is_a_folder", "is a folder. Give the path of a file."},
    {ENXIO, 409, "not_a_file", "is neither a regular file nor a folder."},
    {EEXIST, 409, "file_exists", "exists already."},
    {ENOTEMPTY, 409, "folder_not_empty", "meets a folder that is not empty."},
    {ELOOP, 409, "link_loop", "passes through too many links."},
    {EAGAIN, 409, "file_changed", "keeps changing. Stop what writes there, and try again."},
    {ESTALE, 409, "file_changed", "became shorter while it was read. Try again."},
    {E2BIG, 409, "folder_too_large", "has too many entries to list."},
    {EBUSY, 400, "invalid_path", "cannot be done to the workspace itself. Name something in it."},
    {EINVAL, 400, "invalid_path", "cannot be moved into itself."},
    {ENAMETOOLONG, 400, "invalid_path",
     "is too long: a name may have 255 bytes, and a path 4,095."},
    {ENOSPC, 507, "disk_full",
     "does not fit in the workspace, or the gateway's disk is nearly full. Remove files, or use a "
     "session with a higher disk_mb."},
    {EDQUOT, 507, "disk_full", "does not fit in the disk quota of the gateway's user."},
    {ENOTCONN, 503, "sandbox_failed", "is in a pod that does not answer as it should. Try again."},
    {EFBIG, 507, "disk_full", "is too large for the file system."},
};

static void explain(gw_errand *errand, int number)
{
    kp_span path = kp_text_head(kp_span_of(errand->path), MAX_QUOTED_PATH);
    for (size_t i = 0; i < sizeof causes / sizeof *causes; i++) {
        if (causes[i].number == number) {
            gw_fail(&errand->error, causes[i].status, causes[i].code, "\"%.*s\" %s", (int)path.size,
                    path.data, causes[i].text);
            return;
        }
    }
    gw_log(GW_LOG_ERROR, "file.failed", "session", gw_session_facts_of(errand->session)->id,
           "cause", strerror(number));
    gw_fail(&errand->error, 500, "file_error", "\"%.*s\" cannot be used: %s.", (int)path.size,
            path.data, strerror(number));
}

static void perform(void *context)
{
    gw_errand *errand = context;
    errand->result = errand->lease ? errand->work(errand) : 0;
}

static void dispatch(gw_session *session);

static void performed(void *context)
{
    gw_errand *errand = context;
    gw_session_side_work(errand->session)->workers--;
    dispatch(errand->session);
    errand->busy = false;
    if (!errand->failed) {
        errand->failed = !gw_lease_check(errand->lease, &errand->error);
        if (!errand->failed && errand->result < 0) {
            errand->failed = true;
            explain(errand, -errand->result);
        }
    }
    errand->done(errand);
}

static void dispatch(gw_session *session)
{
    gw_side_work *side = gw_session_side_work(session);
    gw_errand *errand = side->first;
    if (!errand || side->workers == GW_MAX_SESSION_WORKERS)
        return;
    if (!(side->first = errand->next))
        side->last = NULL;
    side->workers++;
    gw_loop *loop = gw_session_gateway(session)->loop;
    (errand->pod ? gw_work_run_alone : gw_work_run)(loop, perform, performed, errand);
}

void gw_errand_run(gw_errand *errand, int (*work)(gw_errand *), void (*done)(gw_errand *))
{
    gw_side_work *side = gw_session_side_work(errand->session);
    errand->busy = true;
    errand->work = work;
    errand->done = done;
    errand->next = NULL;
    *(side->last ? &side->last->next : &side->first) = errand;
    side->last = errand;
    dispatch(errand->session);
}

static void records_synced(void *context, const gw_error *error)
{
    gw_errand *errand = context;
    /* Removing files is how room is made on a disk that takes no more records. */
    if (error && strcmp(errand->event, "file.remove") != 0) {
        errand->error = *error;
        errand->failed = true;
        gw_lease_release(&errand->lease);
    }
    gw_errand_run(errand, errand->work, errand->done);
}

static void leased(void *context, gw_lease *lease, const gw_error *error)
{
    gw_errand *errand = context;
    if (error)
        errand->error = *error;
    else if (errand->event &&
             !gw_session_audit(errand->session, &errand->caller, errand->event, (kp_span){0},
                               json_incref(errand->details), &errand->error))
        gw_lease_release(&lease);
    errand->lease = lease;
    errand->failed = !lease;
    errand->files = SB_FILES_IN(lease ? gw_lease_workspace(lease) : -1);
    gw_cluster *cluster = gw_session_gateway(errand->session)->cluster;
    if (lease && cluster)
        errand->pod = gw_pod_files_new(cluster, gw_lease_volume(lease));
    /* After a power failure, only the session's record leads to its files. A cluster has stored
     * that record before the session is used. */
    if (lease && errand->writes && !cluster)
        gw_records_sync(gw_session_gateway(errand->session)->records, records_synced, errand);
    else
        gw_errand_run(errand, errand->work, errand->done);
}

void gw_errand_begin(gw_errand *errand, const gw_errand_kind *kind, gw_session *session,
                     const gw_caller *caller, const char *path, json_t *details)
{
    *errand = (gw_errand){.session = gw_session_hold(session),
                          .path = gw_errand_copy_path(path),
                          .busy = true,
                          .writes = kind->need == GW_NEED_WRITE,
                          .caller = *caller,
                          .event = kind->event,
                          .details = details ? details : gw_must(json_object()),
                          .work = kind->work,
                          .done = kind->done};
    json_object_set_new(errand->details, "path", gw_json_text(kp_span_of(errand->path)));
    gw_lease_take(session, kind->need, leased, errand);
}

const gw_error *gw_errand_error(const gw_errand *errand)
{
    return errand->failed ? &errand->error : NULL;
}

void gw_errand_end(gw_errand *errand)
{
    gw_pod_files_destroy(&errand->pod);
    gw_lease_release(&errand->lease);
    gw_session_release(&errand->session);
    json_decref(errand->details);
    free(errand->path);
}

char *gw_errand_copy_path(const char *path)
{
    return path ? gw_must(strndup(path, PATH_MAX)) : NULL;
}

ssize_t gw_errand_call(gw_errand *errand, sb_files_call call)
{
    call.path = errand->path;
    return errand->pod ? gw_pod_files_perform(errand->pod, &call)
                       : sb_files_perform(&errand->files, &call);
}

int gw_errand_close(gw_errand *errand)
{
    return (int)gw_errand_call(errand, (sb_files_call){.operation = SB_FILES_CLOSE});
}
