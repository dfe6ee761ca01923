/* Commands: programs that run in a session's sandbox beside its kernel, also while a cell runs.
 * Each is audited as `command` before it starts, and as `command.end`. */
#pragma once

#include "gateway/session/session.h"

#define GW_MAX_COMMANDS 64                             /* Of one session at once. */
#define GW_MAX_COMMAND_BYTES (((size_t)128 << 10) - 1) /* The most that one argument holds. */
#define GW_MAX_COMMAND_INPUT ((size_t)64 << 20) /* That may wait for one command to read it. */

typedef struct gw_command gw_command;

typedef enum {
    GW_COMMAND_RUNNING,
    GW_COMMAND_OK,    /* Exit code 0. */
    GW_COMMAND_ERROR, /* Another exit code, or a signal. */
    GW_COMMAND_TIMEOUT,
    GW_COMMAND_DIED, /* The sandbox ended under it. */
} gw_command_status;

/* Everything in it is copied. */
typedef struct {
    kp_span script;          /* For bash, or for sh in an image without it. */
    const char *const *argv; /* Instead of a script. It ends with NULL. */
    const char *folder;      /* NULL: the workspace, which a relative one starts from. */
    const json_t *env;       /* Adds to the session's variables. May be NULL. */
    double timeout_s;        /* Then its process group is killed. Zero for none. */
    kp_span input;           /* Its standard input, which then ends unless `more_input` is set. */
    bool more_input;
    bool input_is_data;  /* The program cannot run `input`, so the audit log leaves it out. */
    bool discard_output; /* Only the `output` handler sees it. */
} gw_command_plan;

/* Each may be NULL. None is called before gw_command_start returns. */
typedef struct {
    void (*started)(void *context);
    /* Any bytes, cut anywhere. */
    void (*output)(void *context, kp_span bytes, bool is_stderr);
    /* All that gw_command_write was given has gone to the sandbox. */
    void (*drained)(void *context);
    /* `error` says why it never started. The command is freed when this returns. */
    void (*done)(void *context, const gw_command *command, const gw_error *error);
} gw_command_handlers;

/* Wakes the session if need be. `handlers` must be static. NULL for a refusal. */
gw_command *gw_command_start(gw_session *session, const gw_caller *caller,
                             const gw_command_plan *plan, const gw_command_handlers *handlers,
                             void *context, gw_error *error);
/* Kills its process group, and calls no handler again. Not for use in `done`. */
void gw_command_abandon(gw_command **command_p);

/* These are for a command that has started. Input is audited as `command.input`, since a shell
 * runs it. */
bool gw_command_write(gw_command *command, const gw_caller *caller, kp_span bytes, gw_error *error);
void gw_command_end_input(gw_command *command);
/* For its process group. */
void gw_command_signal(gw_command *command, int signal_number);
/* While held, at most SB_WINDOW_BYTES more of output arrive, and then the program waits. */
void gw_command_hold(gw_command *command, bool held);

typedef struct {
    gw_command_status status;
    int exit_code; /* As a shell gives it: 128 and the number for a signal. */
    int signal;    /* Zero if it exited by itself. */
    bool truncated;
    int64_t duration_us;
} gw_command_outcome;

gw_command_outcome gw_command_outcome_of(const gw_command *command);
/* Appends the members status, exit_code, stdout, stderr, truncated and duration_ms, without braces,
 * on one line. */
void gw_command_write_members(const gw_command *command, kp_buffer *out);
