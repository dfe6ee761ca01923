/* What the files of the core share. No door includes this.
 *
 * A session is a record, a volume and perhaps a kernel. All that changes its kernel is an
 * operation, and those run one at a time. gw_session_advance decides what happens next, from a
 * timer, so that no caller is entered twice. */
#pragma once

#include <czmq.h>

#include "gateway/access/access.h"
#include "gateway/base/clock.h"
#include "gateway/base/fields.h"
#include "gateway/base/log.h"
#include "gateway/base/memory.h"
#include "gateway/base/metrics.h"
#include "gateway/session/cell.h"
#include "gateway/session/client.h"
#include "gateway/session/core.h"
#include "gateway/session/journal.h"
#include "gateway/session/lease.h"
#include "gateway/session/output.h"
#include "gateway/session/side_work.h"
#include "gateway/session/template.h"

#define GW_MB ((int64_t)1 << 20)
/* What a kernel is taken to hold where no cgroup tells, or before it is there. */
#define GW_USUAL_MEMORY_BYTES (128 * GW_MB)
#define GW_SECOND_US 1000000
/* Of the records of sessions, snapshots and templates. */
#define GW_RECORD_FORMAT 1

typedef struct gw_op gw_op;
typedef struct gw_pending gw_pending;

/* Counted: the stored record, and each operation that uses it, hold it. */
typedef struct gw_snapshot {
    struct gw_snapshot *next;
    gw_core *core;
    unsigned holds;
    bool stored, forgotten;
    bool keeps_history; /* A rollback to it leaves the session's history as it is. */
    char id[SB_ID_SIZE];
    /* format, name, session, template, tenant, limits, env, allow, imprint, size_bytes,
     * created_unix_us and expires_unix_us. */
    json_t *record;
} gw_snapshot;

struct gw_core {
    gw_gateway *gateway;
    const sb_host *host;
    gw_kernels kernels;
    gw_template *templates;
    gw_session *first, *last;
    zhashx_t *by_id;
    size_t session_count; /* That are not deleted. */
    size_t operations;    /* Of all sessions, deleted ones too. */
    size_t sweeps;        /* Removals that the start waits for. */
    uint64_t serial;
    gw_snapshot *snapshots;
    int64_t saving_bytes; /* What the snapshots that are being written may need. */
    bool cramped;         /* The disk is down to its reserve, and no workspace may grow. */
    int64_t recap_us;     /* When to try again what failed of that, or zero. */
    gw_timer upkeep, progress;
    int64_t next_sync_us;
    bool unsynced, stopping;
    bool heap_has_shrunk; /* A session has been freed since the heap was last looked at. */
    gw_done *done;        /* Of the start or the stop. */
    void *done_context;
};

/* Which of its times a session named itself. The others follow the operator's settings. */
typedef struct {
    bool idle_timeout, ttl;
} gw_own_times;

/* Where a session's state is. It is stored and changed as a whole. */
typedef struct {
    char volume[SB_ID_SIZE];
    char sandbox[SB_ID_SIZE];     /* Without a kernel, it is running but not attached. */
    char hibernation[SB_ID_SIZE]; /* The snapshot of its memory. */
    int64_t hibernation_bytes;
    bool saved_busy;
    json_t *imprint;
} gw_body;

struct gw_session {
    gw_session_facts facts;
    gw_core *core;
    gw_session *next, *previous;
    uint64_t serial;
    unsigned holds;
    bool transient, creating, paused;
    gw_own_times own_times;
    bool state_lost; /* Until a cell has told its caller so. */
    bool loss_told;
    json_t *notes;
    gw_side_work side_work;

    gw_body body;
    gw_kernel *kernel; /* A ready one. */
    unsigned dying;    /* Earlier sandboxes that are still being removed. */
    int workspace;     /* -1 while the volume is closed. */
    unsigned recaps;   /* Changes of its cap that are under way. */
    int64_t past_cpu_us, disk_bytes, frozen_memory_bytes;

    gw_op *running, *ops;
    gw_timer advance;

    gw_cell *cells, **cells_end; /* Only the first can be running. */
    gw_cell *guarded;            /* The one that a snapshot is being taken for. */
    size_t cell_count, cell_bytes;
    gw_pending *pending, **pending_end; /* Oldest first. */
    size_t pending_count, pending_bytes;
    bool has_unsent;
    gw_client *clients;
    gw_output_hints output_hints;
    gw_lease *leases;
    size_t lease_count;

    gw_journal journal;
    uint64_t last_number;  /* Of its cells, requests, clients and deliveries. */
    gw_position *position; /* Where an earlier gateway left its kernel, until that is back. */
    bool recovered;        /* It has work from its journal, which waits for the start's end. */
    int64_t next_wake_us;  /* For that work, after a failure. */

    /* The kernel was found running code, and its messages up to then are missing. */
    bool orphaned;
    bool frontend_work; /* A record of format 1 says that this code is a frontend's. */
    bool shutdown_asked;
    int64_t wanted_us; /* When something last meant to run in it. */
    struct {
        gw_timer timer;
        bool wanted, insist;
        int64_t first_us; /* Zero until one is sent. */
    } interrupt;
    int64_t last_death_us;
    unsigned quick_deaths;

    int64_t last_used_us, counted_from_us, count_asked_us, next_hibernation_us;
    bool counting, evicting;
    bool quiet; /* Nothing works in the background. */
};

typedef struct {
    const char *name;
    void (*run)(gw_op *op);
    bool needs_kernel; /* The session is woken first. */
    bool needs_rest;   /* It waits a little for the session's work to end, and else fails. */
    bool is_start;     /* While it is next, a session without a kernel is starting, not dead. */
} gw_op_kind;

struct gw_op {
    const gw_op_kind *kind;
    gw_op *next;
    gw_session *session;
    gw_caller caller;
    gw_done *done;
    void *context;
    int64_t queued_us, rest_us;
    bool woke;
    gw_snapshot *snapshot; /* Held. */

    /* For bringup.c. */
    gw_kernel *kernel;
    gw_template *template;
    gw_template_wait wait;
    gw_done *then; /* Also for gw_snapshot_save. */
    const char *source;
    char restored[SB_ID_SIZE];
    int tries;
    bool awaiting, cold, compared, tailored, copying, kernel_dead;
    int copy_from, copy_to, copy_result;
    int64_t reserved_bytes;
};

/* A frontend's message, or a cell's, from when it is taken until it is answered. */
struct gw_pending {
    gw_pending *next;
    kp_message *message;
    gw_client *client; /* NULL for a cell's, and once its client is gone. */
    gw_cell *cell;     /* For any execute_request that goes into the history. */
    bool own;          /* The cell is one of the session's queue. */
    bool sent, idle, replied, prompting, probed;
    int64_t sent_us, busy_us, heard_us;
    kp_span route;
    kp_message *answer; /* To its prompt, while the kernel is not back. */
    uint64_t number, saved_state;
};

struct gw_cell {
    gw_cell *next;
    gw_session *session;
    gw_caller caller;
    char id[KP_UUID_SIZE];
    gw_cell_status status;
    gw_cell_status verdict; /* What it was stopped for, or GW_CELL_QUEUED. */
    kp_buffer code, stdin_lines, directions;
    size_t stdin_cursor, bytes;
    kp_collector *collector;
    const gw_cell_handlers *handlers;
    void *context;
    int64_t queued_us, started_us, ended_us;
    int64_t timeout_ms; /* What was left of it when the timer last started. */
    gw_timer timer;
    int64_t timer_started_us;
    unsigned aborts, undo_tries;
    bool queued; /* It is one of the session's queue, and not a frontend's. */
    bool silent, state_lost, doomed;
    bool unheard;  /* Its caller has gone. */
    bool detached; /* Its caller fetches the result later. */
    bool reported; /* Its end is recorded, though it is not over. */
    bool cut_off;  /* Its caller was told that it failed, since the gateway stopped. */
    bool rollback_on_error, undoing, rolled_back;
    gw_snapshot *guard;
    uint64_t number, saved_state, saved_progress; /* For the journal. Zero has it written anew. */
};

struct gw_client {
    gw_client *next;
    gw_session *session;
    gw_client_facts facts;
    const gw_client_handlers *handlers;
    void *context;
    gw_grant grant;
    bool connected, kept;
    uint64_t number, message_number;
    struct gw_missed *missed, **missed_end; /* From the journal, until its door takes them. */
};

/* session.c */
gw_session *gw_session_new(gw_core *core, const char *id);
/* Takes it off the lists, and gives up their hold. */
void gw_session_unlist(gw_session *session);
/* Returns false. */
bool gw_fail_stopping(gw_error *error);
/* False, with 404 or 503, for a session that is deleted or a gateway that stops. */
bool gw_session_check(const gw_session *session, gw_error *error);
/* Marks use by anyone, which wakes; or activity by a user, which also puts off the idle time-out.
 */
void gw_session_use(gw_session *session);
void gw_session_touch(gw_session *session);
/* An event that is already done: audited, counted and logged. `details` is consumed. */
void gw_session_report(gw_session *session, const gw_caller *caller, const char *event,
                       json_t *details);
int64_t gw_session_memory_bytes(const gw_session *session);
void gw_session_close_workspace(gw_session *session);
/* False, with 429, if its tenant has too much waiting for kernels to add that many bytes. */
bool gw_session_may_queue(const gw_session *session, size_t bytes, gw_error *error);
bool gw_core_can_save(const gw_core *core, gw_error *error);

/* record.c */
bool gw_session_store(gw_session *session, gw_error *error);
/* For changes that hold whether or not they can be stored. */
void gw_session_store_anyway(gw_session *session);
bool gw_sessions_load(gw_core *core, gw_error *error);
bool gw_record_is_readable(const json_t *record, const char *kind, const char *id, gw_error *error);
/* A new array of the rules that the template still allows. */
json_t *gw_policy_within(gw_core *core, const char *template_name, const json_t *allow);

/* storage.c */
/* For the start. `listing` is the answer to SB_LIST. */
void gw_storage_reconcile(gw_core *core, const json_t *listing);
/* Call it once no record names that volume or snapshot any more. `id` may be "". */
void gw_storage_mark_deleted(gw_core *core, const char *id);
/* As gw_launcher_remove, for what may have been marked. */
void gw_storage_remove(gw_core *core, const char *sandbox, const char *volume, const char *snapshot,
                       gw_done *done, void *context);

/* advance.c */
void gw_session_wake_up(gw_session *session);
void gw_session_advance(void *session);
/* Queues an operation, at the front if it is `urgent`. Set its snapshot before the loop goes on. */
gw_op *gw_op_add(gw_session *session, const gw_op_kind *kind, const gw_caller *caller, bool urgent,
                 gw_done *done, void *context);
/* The same for what a door asks. NULL after calling `done` with a refusal. */
gw_op *gw_op_ask(gw_session *session, const gw_op_kind *kind, const gw_caller *caller,
                 gw_done *done, void *context);
/* A gw_done, whose context is the operation. */
void gw_op_finish(void *op, const gw_error *error);
/* Fails the operations that have not begun, and hurries the one that has. */
void gw_ops_cancel(gw_session *session, const gw_error *why);
bool gw_session_is_busy(const gw_session *session);

/* bringup.c. Each ends with a kernel in the session, or changes nothing, and then calls `then` with
 * the operation. */
extern const gw_op_kind gw_op_wake;
void gw_bring_up_fresh(gw_op *op, gw_done *then);
/* From the operation's snapshot, on a new volume. */
void gw_bring_up_copy(gw_op *op, gw_done *then);
void gw_bring_up_abort(gw_op *op, const gw_error *why);

/* life.c */
/* Makes a ready kernel the session's. On failure, nothing has changed. */
bool gw_session_install(gw_session *session, gw_kernel **kernel_p, gw_error *error);
/* Records that its state is now in that kernel's sandbox, which is not ready yet. Likewise. */
bool gw_session_replace_hibernation(gw_session *session, gw_kernel *kernel, gw_error *error);
/* Ends the sandbox, and fails what it was doing. The record is not stored. */
void gw_session_drop_kernel(gw_session *session, const char *cause);
/* Records that the variables are gone, and removes where they were. */
void gw_session_lose_state(gw_session *session, const char *cause);
/* The same for a kernel that died: fails the cells that waited, and tells the clients. */
void gw_session_report_death(gw_session *session, const char *cause);
/* Forgets the sandbox and the hibernation that the body names, stores that, and removes them. */
void gw_session_clear_body(gw_session *session);

/* recovery.c */
/* For the stop: leaves its work in the journal, and nothing of it in the session. */
void gw_session_suspend(gw_session *session);
/* For a `recovered` session, once the doors have started. */
void gw_session_recover(gw_session *session);
/* Its kernel is back, from a sandbox that ran on or from hibernation. */
void gw_session_continue(gw_session *session);

/* operations.c */
void gw_session_end(gw_session *session, const gw_caller *caller, const char *reason, gw_done *done,
                    void *context);
/* For all that means to run something. */
void gw_session_unpause(gw_session *session, const gw_caller *caller);
bool gw_session_thaw(gw_session *session, gw_error *error);
int gw_session_freeze(gw_session *session);

/* hibernate.c. The second takes a busy session too. */
extern const gw_op_kind gw_op_hibernate, gw_op_stop;

/* create.c */
typedef struct {
    const char *tenant, *template_name;
    sb_limits limits;
    json_t *env, *allow;
    kp_span metadata;
    double idle_timeout_s;
    int64_t expires_unix_us;
    gw_own_times own_times;
} gw_session_plan;
bool gw_sessions_admit(gw_core *core, const gw_session_plan *plan, size_t count, gw_error *error);
gw_session *gw_session_make(gw_core *core, const gw_session_plan *plan);
/* Starts a session that was just made. It is deleted if that fails. `snapshot` may be NULL. */
void gw_session_begin(gw_session *session, const gw_caller *caller, gw_snapshot *snapshot,
                      gw_done *done, void *context);

/* snapshot.c */
gw_snapshot *gw_snapshot_find(gw_core *core, const gw_caller *caller, const char *id_or_name,
                              gw_error *error);
/* Consumes the record. */
gw_snapshot *gw_snapshot_make(gw_core *core, const char *id, json_t *record);
gw_snapshot *gw_snapshot_hold(gw_snapshot *snapshot);
void gw_snapshot_release(gw_snapshot **snapshot_p);
/* The same, but its files stay, whoever else lets go of it. */
void gw_snapshot_forget(gw_snapshot **snapshot_p);
bool gw_snapshots_load(gw_core *core, gw_error *error);
void gw_snapshots_expire(gw_core *core);
void gw_snapshots_unload(gw_core *core);
/* Claims room in the budget for the operation's session, until the operation ends. */
bool gw_snapshot_reserve(gw_op *op, bool with_workspace, gw_error *error);
/* Saves memory and workspace as the operation's snapshot, and calls `then` with the operation. */
void gw_snapshot_save(gw_op *op, bool durable, gw_done *then);

/* Lets a session go on as it did before it was saved. */
void gw_session_carry_on(gw_session *session);

/* branch.c */
extern const gw_op_kind gw_op_rollback;

/* pending.c */
gw_pending *gw_pending_add(gw_session *session, kp_message *message, gw_client *client,
                           kp_span route);
void gw_pending_unlist(gw_session *session, gw_pending *pending);
void gw_pending_destroy(gw_pending **pending_p);
bool gw_pending_any_sent(const gw_session *session);
/* Sends the answers that waited for the kernel, and ends the input where no client is left. */
void gw_pending_answer_prompts(gw_session *session);
/* Shows the cause of a kernel's death as the error of the cell that it was running. */
void gw_pending_publish_death(gw_session *session, const char *cause);
void gw_pending_send(gw_session *session, gw_pending *pending);
void gw_pending_send_all(gw_session *session);
/* Ends what was sent, or else what was not, with an error. */
void gw_pending_fail(gw_session *session, bool sent, const char *cause);
void gw_pending_forget_client(gw_session *session, const gw_client *client);
/* The oldest open request on the main shell, which is the one that runs. */
gw_pending *gw_pending_current(const gw_session *session);
void gw_pending_check(gw_session *session, int64_t now_us);
/* Handlers of a session's kernel. */
void gw_pending_route(void *session, kp_message *message);
void gw_pending_note_loss(void *session, kp_message *note);
void gw_pending_settled(void *session);
void gw_answer_prompt(gw_session *session, kp_span parent, kp_span value);

/* client.c */
gw_client *gw_client_make(gw_session *session, const gw_client_facts *facts,
                          const gw_client_handlers *handlers, void *context);
void gw_client_deliver(gw_client *client, kp_message *message, kp_span route);
void gw_clients_publish(gw_session *session, kp_message *message);
void gw_clients_announce(gw_session *session, const char *state, kp_span parent);
void gw_clients_end(gw_session *session, const gw_error *why);
/* Tells a request's sender that it failed. `client` may be NULL. */
void gw_client_refuse(gw_client *client, const kp_message *request, kp_span route,
                      const char *cause);

/* kept_client.c */
bool gw_clients_are_kept(const gw_session *session);
/* A kept client from the journal, which gathers messages until its door adopts it. */
gw_client *gw_client_recover(gw_session *session, const gw_client_facts *facts);
void gw_client_add_missed(gw_client *client, kp_message *message, uint64_t number);
void gw_clients_drop_unadopted(gw_session *session);

/* cell.c */
gw_cell *gw_cell_make(gw_session *session);
void gw_cell_destroy(gw_cell **cell_p);
/* The same as gw_cell_make, for a cell that is audited now. */
gw_cell *gw_cell_new(gw_session *session, const gw_caller *caller, kp_span code, json_t *details,
                     gw_error *error);
void gw_cell_clear_output(gw_cell *cell);
void gw_cell_load_output(gw_cell *cell, kp_serial *in);
void gw_cell_take(gw_cell *cell, kp_message *message);
int64_t gw_cell_duration_us(const gw_cell *cell);
/* Sets its status. With a `cause`, the kernel had no say, and the status is `forced`. */
void gw_cell_judge(gw_cell *cell, gw_cell_status forced, const char *cause);
/* Records it and tells its caller, unless that is done. */
void gw_cell_report(gw_cell *cell);
/* Reports it and frees it. */
void gw_cell_finish(gw_cell *cell);

/* queue.c */
void gw_cell_enqueue(gw_cell *cell);
void gw_cell_dequeue(gw_cell *cell);
/* Zero if it has no time-out. */
int64_t gw_cell_time_left_ms(const gw_cell *cell);
/* Rolls the session back to the guard of its first cell, and then finishes that cell. */
void gw_cell_undo(gw_cell *cell);
void gw_cell_begin(gw_cell *cell);
/* Its request is over. `cause` is NULL unless the kernel's end was the reason. */
void gw_cell_conclude(gw_cell *cell, const char *cause);
/* Starts the first cell, if it is its turn. */
void gw_cells_dispatch(gw_session *session);
void gw_cells_fail_queued(gw_session *session, gw_cell_status status, const char *cause);
/* The same for those that are not detached. */
void gw_cells_fail_awaited(gw_session *session, gw_cell_status status, const char *cause);
void gw_cells_hold_clock(gw_session *session, bool held);
void gw_cells_check(gw_session *session, int64_t now_us);

/* interrupt.c */
void gw_interrupt_init(gw_session *session);
/* One that insists repeats, and then kills the kernel. For a kernel that is not back, it waits. */
void gw_interrupt_start(gw_session *session, bool insist);
/* Interrupts code that no known request accounts for, since nobody is left to time it out. */
void gw_interrupt_orphan(gw_session *session);
void gw_interrupt_stop(gw_session *session);

/* lease.c */
/* `done` gets the operation as its context. */
void gw_op_open_volume(gw_op *op, gw_answer_done *done);
/* Grants what can be granted. True if a lease waits for a kernel. */
bool gw_leases_advance(gw_session *session);
void gw_leases_fail_waiting(gw_session *session, const gw_error *why);
bool gw_leases_are_held(const gw_session *session);
bool gw_leases_are_writing(const gw_session *session);

/* room.c */
/* Caps the workspaces when the disk is down to its reserve, and lifts that when it has recovered.
 */
void gw_room_check(gw_core *core);
/* Gives its workspace the cap that is due now. */
void gw_room_recap(gw_session *session);
/* False, with 507, unless that many bytes can be written beside the reserve. */
bool gw_room_admit(gw_core *core, int64_t bytes, gw_error *error);

/* upkeep.c */
void gw_upkeep_start(gw_core *core);
void gw_upkeep_counted(void *session, bool working);
