/* One sandbox and the Jupyter kernel in it, from launch to removal. It knows nothing of sessions.
 * All that the sandbox says is bounded and checked here, and a sandbox that breaks a rule is ended.
 *
 * An imprint is what the gateway must know to talk to a kernel again, as a JSON object: key, agent
 * (it runs under our launcher, docs/kernel.md), tcp, interrupt_message, and env. */
#pragma once

#include <jansson.h>

#include "gateway/backend/launcher.h"
#include "gateway/base/gateway.h"
#include "gateway/kernel/position.h"
#include "kernelproto/message.h"
#include "sandbox/link.h"

typedef struct gw_kernel gw_kernel;

/* What all the kernels of a gateway share. */
typedef struct {
    gw_gateway *gateway;
    const sb_host *host;
    gw_launcher *launcher;
    size_t count;
} gw_kernels;

/* None is called before the function that causes it returns. All but the first two may be NULL. */
typedef struct {
    /* It has started, or has been tailored. */
    void (*ready)(void *context);
    /* It failed to start, or it is dead. Nothing follows, and it must be destroyed. */
    void (*ended)(void *context, const gw_error *why);
    void (*message)(void *context, kp_message *message);
    /* A message was too large. `note` is a stream message that says so, with the same parent. */
    void (*lost)(void *context, kp_message *note);
    void (*accepted)(void *context, sb_channel *channel);
    void (*settled)(void *context);
    void (*counted)(void *context, bool working);
    /* Bytes are about to go to the sandbox. A position that is to be resumed must be saved now. */
    void (*writing)(void *context);
    /* The sandbox is there. The processes of a restored one stand still until this returns. */
    void (*launched)(void *context);
} gw_kernel_handlers;

/* How the connections of a ready kernel relate to the position in its plan. */
typedef enum {
    GW_RECONNECTED, /* They are new, so messages may be missing. */
    GW_RESUMED,     /* They go on from there. */
    GW_OUTDATED,    /* They are new, and the kernel was sent more than the position tells. */
} gw_continuity;

/* Everything in it is copied. */
typedef struct {
    const char *template_name;
    sb_limits limits;
    const char *volume;   /* NULL: a new one, with the snapshot's workspace. */
    const char *sandbox;  /* One that is running already, or NULL. */
    const char *snapshot; /* One to restore, or NULL. */
    const json_t *imprint;
    const gw_position *position; /* Where an earlier gateway left either of those, or NULL. */
    /* With neither of those, the kernel's command line, and code for it to run first. */
    const json_t *argv, *seed;
    bool copy;  /* Other kernels come from the same snapshot, so this one needs its own key. */
    bool fresh; /* A copy that should look like a new kernel. */
    bool may_be_busy; /* It is then reported ready even if it has yet to settle. */
    bool background;  /* It gets spare CPU time only, unless there is none for long. */
    bool rehearse;    /* It runs a cell and forgets it, so that its user's first one is quick. */
} gw_kernel_plan;

gw_kernel *gw_kernel_launch(gw_kernels *kernels, const gw_kernel_plan *plan,
                            const gw_kernel_handlers *handlers, void *context);
/* `handlers` must be static. */
void gw_kernel_bind(gw_kernel *kernel, const gw_kernel_handlers *handlers, void *context);
/* Gives a ready kernel its session's limits and variables. `env` may be NULL. */
void gw_kernel_tailor(gw_kernel *kernel, const sb_limits *limits, const json_t *env);
/* The sandbox now outlives the gateway. */
void gw_kernel_mark(gw_kernel *kernel);
/* Its new volume is no longer removed with it. */
void gw_kernel_keep_volume(gw_kernel *kernel);

/* Leads to `ended`, unless something else already has. */
void gw_kernel_fail(gw_kernel *kernel, const gw_error *why);
/* The same after a grace period, for a kernel that should be exiting. */
void gw_kernel_expect_exit(gw_kernel *kernel);
bool gw_kernel_is_ending(const gw_kernel *kernel);
/* Whether its failure shows that it is dead. After any other, the sandbox may well live on. */
bool gw_kernel_is_dead(const gw_kernel *kernel);
/* No handler is called again. `done`, which may be NULL, follows when the sandbox is gone. */
void gw_kernel_destroy(gw_kernel **kernel_p, gw_done *done, void *context);
/* The same, but the sandbox stays. */
void gw_kernel_abandon(gw_kernel **kernel_p);

const char *gw_kernel_sandbox(const gw_kernel *kernel);
const char *gw_kernel_volume(const gw_kernel *kernel);
json_t *gw_kernel_imprint(const gw_kernel *kernel);
const sb_cgroup *gw_kernel_cgroup(const gw_kernel *kernel);
/* Borrowed until the kernel is destroyed. */
int gw_kernel_workspace(const gw_kernel *kernel);
int gw_kernel_take_workspace(gw_kernel *kernel);

/* Borrowed. NULL until all its sockets are connected. */
gw_position *gw_kernel_position(const gw_kernel *kernel);
gw_continuity gw_kernel_continuity(const gw_kernel *kernel);
/* No more messages are taken or sent, so its position stays as it is. It can still be saved. */
void gw_kernel_detach(gw_kernel *kernel);

/* Signs and sends. False if too much is waiting for the sandbox already. */
bool gw_kernel_send(gw_kernel *kernel, const kp_message *message);
/* Leads to `settled` once all that was sent on the main shell so far has been answered on shell and
 * on iopub, if it ever will be. One at a time. */
void gw_kernel_settle(gw_kernel *kernel);
bool gw_kernel_is_settling(const gw_kernel *kernel);
void gw_kernel_interrupt(gw_kernel *kernel);
/* Leads to `counted`, which says whether anything works in the background. One at a time. */
void gw_kernel_count(gw_kernel *kernel);
/* Ends a kernel in which the host has killed a process for want of memory. */
void gw_kernel_check_memory(gw_kernel *kernel);
/* Starts a program with the kernel's variables and `env`. NULL if too many run, or without room. */
sb_channel *gw_kernel_run(gw_kernel *kernel, const char *folder, const char *const *argv,
                          const json_t *env, bool with_stdin, const sb_channel_handlers *handlers,
                          void *context);

/* Zero or negative errno. Without a cgroup, nothing happens. */
int gw_kernel_freeze(gw_kernel *kernel, bool frozen);
bool gw_kernel_is_frozen(const gw_kernel *kernel);

/* `manifest` is NULL after a failure, which leaves no snapshot. */
typedef void gw_save_done(void *context, const json_t *manifest, const gw_error *error);
/* Thaws it, stops its processes and writes a snapshot. `flags` are those of SB_CHECKPOINT. `done`
 * is called exactly once. The processes then stay stopped until gw_kernel_continue. */
void gw_kernel_save(gw_kernel *kernel, const char *snapshot, unsigned flags, gw_save_done *done,
                    void *context);
void gw_kernel_continue(gw_kernel *kernel);
