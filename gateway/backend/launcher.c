#include "gateway/backend/launcher.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "gateway/base/fields.h"
#include "gateway/base/log.h"
#include "gateway/base/memory.h"
#include "sandbox/smallfile.h"

#define MAX_LIGHT_CALLS 24
#define MAX_HEAVY_CALLS 24
#define MAX_BACKGROUND_CALLS 8
#define MAX_REMOTE_CALLS 64
/* The launcher's own steps have limits. This is for a launcher that has stopped. */
#define CALL_LIMIT_MS (3600 * 1000)
#define REMOVE_TRIES 5
#define REMOVE_RETRY_MS 200
#define REMOVE_LAST_RETRY_MS 60000

typedef enum { LIGHT, HEAVY, BACKGROUND, LANES } lane_kind;

typedef struct call {
    struct call *next;
    gw_launcher *launcher;
    sb_request request;
    gw_answer_done *done;
    void *context;
    int socket;
    gw_watch watch;
    gw_timer limit;
    bool has_fds;
    sb_answer answer;
    kp_buffer text;
} call;

typedef struct removal {
    LIST_ENTRY(removal) entry;
    gw_launcher *launcher;
    sb_request request;
    int64_t tries;
    gw_timer retry;
    gw_done *done;
    void *context;
} removal;

struct gw_launcher {
    gw_loop *loop;
    int socket;
    bool cramped;
    gw_timer turn;
    size_t open; /* Calls, and removals that have not been reported. */
    LIST_HEAD(, removal) removals;
    struct {
        call *first, **end;
        int free_slots;
    } lanes[LANES];
};

static const struct {
    int cause;
    unsigned status;
    const char *code;
} failures[] = {
    {ENOSPC, 507, "disk_full"},
    {EDQUOT, 507, "disk_full"},
    {EBADMSG, 410, "snapshot_damaged"},
    {ESRCH, 410, "sandbox_gone"},
    {ENOTSUP, 501, "not_supported"},
    {EBUSY, 400, "memory_too_small"},
    {ENAMETOOLONG, 409, "cannot_snapshot"},
    {EFBIG, 409, "cannot_snapshot"},
    {0, 503, "sandbox_failed"},
};

void gw_id_copy(char out[SB_ID_SIZE], const char *id)
{
    snprintf(out, SB_ID_SIZE, "%s", id ? id : "");
}

static lane_kind lane_of(const sb_request *request)
{
    if (request->operation != SB_LAUNCH && request->operation != SB_CHECKPOINT)
        return LIGHT;
    return request->flags & SB_BACKGROUND ? BACKGROUND : HEAVY;
}

static void finish(call *self, const gw_error *error)
{
    gw_launcher *launcher = self->launcher;
    gw_watch_stop(&self->watch);
    gw_timer_stop(&self->limit);
    if (self->socket >= 0)
        close(self->socket);
    launcher->lanes[lane_of(&self->request)].free_slots++;
    gw_timer_start(&launcher->turn, 0);
    self->done(self->context, error ? NULL : &self->answer, error);
    gw_work_close(launcher->loop, self->answer.fds[SB_FD_WORKSPACE]);
    self->answer.fds[SB_FD_WORKSPACE] = -1;
    sb_answer_release(&self->answer);
    kp_buffer_release(&self->text);
    launcher->open--;
    free(self);
}

static void fail(call *self, int cause)
{
    gw_error error = {0};
    if (cause == EMFILE || cause == ENFILE)
        gw_fail(&error, 503, "out_of_descriptors",
                "The gateway has no file descriptors left. Try again, or raise its limit.");
    else
        gw_fail(&error, 503, "launcher_failed",
                "The launcher gave no answer (%s). Try again; if this lasts, restart cellgate.",
                strerror(cause));
    error.retry_after_s = 1;
    gw_log(GW_LOG_ERROR, "launcher.failed", "cause", strerror(cause));
    finish(self, &error);
}

static void conclude(call *self)
{
    self->answer.body = json_loadb(kp_buffer_span(&self->text).data, self->text.size, 0, NULL);
    if (!self->answer.body) {
        fail(self, EPIPE);
        return;
    }
    json_int_t cause = json_integer_value(json_object_get(self->answer.body, "errno"));
    size_t kind = 0;
    while (failures[kind].cause && failures[kind].cause != cause)
        kind++;
    gw_error error = {0};
    gw_fail(&error, failures[kind].status, failures[kind].code, "%s%s",
            failures[kind].status == 507 ? "There is no room left: delete sessions, snapshots or "
                                           "files, or enlarge the state folder's disk. "
                                         : "",
            sb_json_text(self->answer.body, "message"));
    finish(self, cause ? &error : NULL);
}

static void read_answer(void *context, uint32_t events)
{
    (void)events;
    call *self = context;
    int result = self->has_fds ? 0 : sb_answer_receive_fds(self->socket, &self->answer);
    self->has_fds = result == 0;
    while (result == 0) {
        char chunk[16384];
        ssize_t got = read(self->socket, chunk, sizeof chunk);
        if (got == 0) {
            conclude(self);
            return;
        }
        result = got < 0 ? -errno : 0;
        kp_buffer_add(&self->text, (kp_span){chunk, got < 0 ? 0 : (size_t)got});
    }
    if (result != -EAGAIN)
        fail(self, -result);
}

static void give_up(void *context)
{
    fail(context, ETIMEDOUT);
}

static void begin(call *self)
{
    gw_loop *loop = self->launcher->loop;
    gw_timer_init(&self->limit, loop, give_up, self);
    gw_timer_start(&self->limit, CALL_LIMIT_MS);
    int result = self->socket = sb_request_send(self->launcher->socket, &self->request);
    if (result >= 0)
        result = gw_watch_start(&self->watch, loop, self->socket, EPOLLIN, read_answer, self);
    if (result < 0)
        fail(self, -result);
}

static void take_turns(void *context)
{
    gw_launcher *self = context;
    for (int kind = 0; kind < LANES; kind++) {
        for (call *next; self->lanes[kind].free_slots > 0 && (next = self->lanes[kind].first);) {
            self->lanes[kind].first = next->next;
            if (!next->next)
                self->lanes[kind].end = &self->lanes[kind].first;
            self->lanes[kind].free_slots--;
            begin(next);
        }
    }
}

gw_launcher *gw_launcher_new(gw_loop *loop, int socket, const sb_runtime *runtime)
{
    gw_launcher *self = gw_alloc(sizeof *self);
    self->loop = loop;
    self->socket = socket;
    gw_timer_init(&self->turn, loop, take_turns, self);
    int cpus = get_nprocs();
    self->lanes[LIGHT].free_slots = MAX_LIGHT_CALLS;
    self->lanes[HEAVY].free_slots = cpus < MAX_HEAVY_CALLS - 2 ? cpus + 2 : MAX_HEAVY_CALLS;
    self->lanes[BACKGROUND].free_slots = cpus < MAX_BACKGROUND_CALLS ? cpus : MAX_BACKGROUND_CALLS;
    for (int kind = 0; kind < LANES; kind++) {
        self->lanes[kind].end = &self->lanes[kind].first;
        if (runtime->runs_elsewhere)
            self->lanes[kind].free_slots = MAX_REMOTE_CALLS;
    }
    return self;
}

static void end_removal(removal *self)
{
    gw_timer_stop(&self->retry);
    LIST_REMOVE(self, entry);
    free(self);
}

void gw_launcher_destroy(gw_launcher **launcher_p)
{
    gw_launcher *self = *launcher_p;
    if (!self)
        return;
    assert(self->open == 0);
    for (removal *left = LIST_FIRST(&self->removals), *next; left; left = next) {
        next = LIST_NEXT(left, entry);
        end_removal(left);
    }
    gw_timer_stop(&self->turn);
    close(self->socket);
    free(self);
    *launcher_p = NULL;
}

bool gw_launcher_is_idle(const gw_launcher *launcher)
{
    return launcher->open == 0;
}

void gw_launcher_set_cramped(gw_launcher *launcher, bool cramped)
{
    launcher->cramped = cramped;
}

void gw_launcher_call(gw_launcher *launcher, const sb_request *request, gw_answer_done *done,
                      void *context)
{
    call *self = gw_alloc(sizeof *self);
    *self = (call){.launcher = launcher,
                   .request = *request,
                   .done = done,
                   .context = context,
                   .answer = SB_ANSWER_EMPTY};
    self->request.flags |= launcher->cramped ? SB_CRAMPED : 0;
    *launcher->lanes[lane_of(request)].end = self;
    launcher->lanes[lane_of(request)].end = &self->next;
    launcher->open++;
    gw_timer_start(&launcher->turn, 0);
}

bool gw_launcher_withdraw(gw_launcher *launcher, const sb_request *request)
{
    lane_kind kind = lane_of(request);
    for (call **link = &launcher->lanes[kind].first, *self; (self = *link); link = &self->next) {
        if (self->request.operation != SB_LAUNCH ||
            strcmp(self->request.sandbox, request->sandbox) != 0)
            continue;
        *link = self->next;
        if (!self->next)
            launcher->lanes[kind].end = link;
        launcher->open--;
        free(self);
        return true;
    }
    return false;
}

static void removed(void *context, sb_answer *answer, const gw_error *error)
{
    (void)answer;
    removal *self = context;
    self->tries++;
    if (self->tries == REMOVE_TRIES || (!error && self->tries < REMOVE_TRIES)) {
        if (error)
            gw_log(GW_LOG_ERROR, "remove.failed", "cause", error->message);
        if (self->done)
            self->done(self->context, error);
        self->launcher->open--;
    }
    int64_t delay_ms = REMOVE_RETRY_MS * self->tries;
    if (error)
        gw_timer_start(&self->retry,
                       delay_ms < REMOVE_LAST_RETRY_MS ? delay_ms : REMOVE_LAST_RETRY_MS);
    else
        end_removal(self);
}

static void try_removal(void *context)
{
    removal *self = context;
    gw_launcher_call(self->launcher, &self->request, removed, self);
}

void gw_launcher_remove(gw_launcher *launcher, const char *sandbox, const char *volume,
                        const char *snapshot, gw_done *done, void *context)
{
    removal *self = gw_alloc(sizeof *self);
    *self = (removal){
        .launcher = launcher, .request.operation = SB_REMOVE, .done = done, .context = context};
    gw_id_copy(self->request.sandbox, sandbox);
    gw_id_copy(self->request.volume, volume);
    gw_id_copy(self->request.snapshot, snapshot);
    gw_timer_init(&self->retry, launcher->loop, try_removal, self);
    LIST_INSERT_HEAD(&launcher->removals, self, entry);
    launcher->open++;
    try_removal(self);
}
