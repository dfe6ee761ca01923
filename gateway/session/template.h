/* Templates. Where it can, a template boots once and is saved, and its sessions are restored from
 * that. Otherwise each of them boots. Either way, a pool keeps frozen kernels ready. */
#pragma once

#include "gateway/config/config.h"
#include "gateway/kernel/kernel.h"
#include "gateway/session/boot_inputs.h"

typedef struct gw_core gw_core;
typedef struct gw_template gw_template;

/* Lives inside whoever waits for a template. */
typedef struct gw_template_wait {
    struct gw_template_wait *next;
    gw_done *done;
    void *context;
} gw_template_wait;

typedef struct gw_spare {
    struct gw_spare *next;
    gw_template *owner;
    gw_kernel *kernel;
    bool ready;
    char restored[SB_ID_SIZE]; /* The snapshot that it comes from. */
    int64_t memory_bytes;
    gw_timer inputs_deadline;
} gw_spare;

struct gw_template {
    gw_core *core;
    const gw_template_config *config;
    bool preparing, ready;
    gw_error error; /* Why it is not ready, if the status is set. */
    gw_template_wait *waiting;

    /* Known once its image is. */
    char kernel_name[GW_NAME_SIZE];
    json_t *kernelspec, *argv, *imprint;
    json_t *cold_imprint; /* For a session that boots for itself: it preloads less. */
    json_t *inputs;       /* What its boot depended on. NULL until a kernel has said. */
    int root;
    char fingerprint[65];

    gw_kernel *booting;
    gw_timer inputs_deadline;
    char snapshot[SB_ID_SIZE], draft[SB_ID_SIZE];
    bool proven;    /* The snapshot has been restored on this machine. */
    bool has_files; /* Its seed left some in the workspace. */

    gw_spare *pool;
    gw_timer refill;
    int64_t backoff_ms;
};

void gw_template_init(gw_template *template, gw_core *core, const gw_template_config *config);
/* Fails those who wait, and ends its kernels. */
void gw_template_stop(gw_template *template);
void gw_template_release(gw_template *template);
/* NULL and 404. */
gw_template *gw_template_find(gw_core *core, const char *name, gw_error *error);

/* Reads the image, and takes up the stored snapshot if it still fits. Else it boots. */
void gw_template_prepare(gw_template *template);
/* Calls `done` when it is ready or has failed, perhaps at once. One that failed earlier tries
 * again. */
void gw_template_await(gw_template *template, gw_template_wait *wait);
void gw_template_forget(gw_template *template, gw_template_wait *wait);
/* For a new kernel of a ready template, on a new volume. The plan borrows from the template. */
gw_kernel_plan gw_template_plan(const gw_template *template, bool cold);
/* Whether a session with these variables must boot for itself, with a `cold` plan. */
bool gw_template_needs_boot(const gw_template *template, const json_t *env, bool has_volume);
/* What a session with a workspace is compared with before it gets a kernel that booted without it.
 * Borrowed. NULL if it is not compared. */
json_t *gw_template_restart_inputs(const gw_template *template);
/* Says that `snapshot` could not be restored. True if the template will therefore boot again. */
bool gw_template_doubt(gw_template *template, const char *snapshot, const gw_error *error);

/* program.c: sets the kernelspec, the command line and the imprints from an image's manifest.
 * The template's `root` is set first. */
bool gw_template_read_image(gw_template *template, const json_t *manifest, gw_error *error);

/* pool.c */
void gw_pool_init(gw_template *template);
void gw_pool_fill(gw_template *template);
void gw_pool_drain(gw_template *template);
/* A ready kernel that can be given these, or NULL. Bind it at once. */
gw_kernel *gw_pool_take(gw_template *template, const sb_limits *limits, const json_t *env);
