/* A session's journal: its cells, open requests and kept clients, and the position of its kernel,
 * for the next gateway. It is the log file journal/SESSION, and each record is one commit: a series
 * of entries that take effect together.
 *
 * The rule is that nothing leaves the gateway before the commit that explains it: no byte for the
 * kernel, no message for a kept client, and no 202 for a cell. What was not committed, the init
 * gives again. A commit is never made while a message is being handled. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/session/cell.h"
#include "gateway/session/client.h"
#include "gateway/store/logfile.h"

#define GW_JOURNAL_FOLDER "journal"
#define GW_JOURNAL_FORMAT 1
/* Above all the cells and messages that a session may hold. */
#define GW_JOURNAL_MAX_BATCH_BYTES ((size_t)1 << 30)

/* An entry is its kind, a number, and what is listed, in the form of kernelproto/serial.h. Cells,
 * requests, clients and deliveries take their numbers from one counter. Stored: only add to it. */
typedef enum {
    GW_ENTRY_FORMAT,      /* The number is the format. It comes first. */
    GW_ENTRY_POSITION,    /* What gw_position_save wrote. The number is 1 if that was all of it. */
    GW_ENTRY_NO_POSITION, /* Nothing. */
    GW_ENTRY_CELL,        /* All of a cell, which replaces what an earlier entry said. */
    GW_ENTRY_PROGRESS,    /* Of that cell: time run, time left, and the place in its input. */
    GW_ENTRY_REQUEST,     /* All of a request, likewise. */
    GW_ENTRY_CLIENT,      /* Its id, name, traits and caller. */
    GW_ENTRY_END,         /* That cell, request or client is gone. */
    GW_ENTRY_MESSAGE,     /* A message, which the next two kinds refer to. */
    GW_ENTRY_OUTPUT,      /* That cell took the message. */
    GW_ENTRY_DELIVERY,    /* The number of the client that got the message, or zero for all. */
    GW_ENTRY_KINDS,
} gw_entry_kind;

typedef struct {
    gw_logfile file;     /* Closed while there is nothing to keep, and after a failure. */
    kp_buffer batch;     /* The entries of the next commit. */
    kp_message *message; /* Held. The last one in the batch. */
    int64_t rewrite_at_bytes;
    int64_t used_us, retry_us;
    int failure; /* Negative errno, until a commit succeeds. */
    bool has_position;
    bool sealed; /* The file is for the next gateway, or is still that of the last one. */
} gw_journal;

/* journal.c */
/* Writes what has changed. If that fails, the file is removed, since the next gateway would run
 * cells twice by it, and later commits try to write it anew. `error` may be NULL. */
bool gw_journal_commit(gw_session *session, gw_error *error);
/* Commits, and removes a journal that has had nothing to keep for a while. */
void gw_journal_check(gw_session *session, int64_t now_us);
/* Commits for the last time, and starts to sync the file. */
void gw_journal_seal(gw_session *session);
void gw_journal_remove(gw_session *session);
void gw_journal_release(gw_journal *journal);

/* Changes that a commit cannot find by comparing. */
void gw_journal_add_output(gw_cell *cell, kp_message *message);
void gw_journal_add_client(gw_client *client);
/* `client` is NULL for all of them. */
void gw_journal_add_delivery(gw_session *session, const gw_client *client, kp_message *message,
                             uint64_t number);
void gw_journal_add_end(gw_session *session, uint64_t number);

/* replay.c */
/* Gives each session what its journal holds. Nothing runs until gw_session_recover. */
bool gw_journals_load(struct gw_core *core, gw_error *error);
void gw_journals_remove_unowned(struct gw_core *core);
