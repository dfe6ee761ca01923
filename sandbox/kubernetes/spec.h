/* The objects that hold a session. The operator's PodTemplate gives the images and the placement;
 * all that confines the session is set here, whatever that says. */
#pragma once

#include "sandbox/error.h"
#include "sandbox/limits.h"
#include "sandbox/pod/sealed.h"

/* A pod and its claim are named this, and then their volume's id. */
#define SB_POD_PREFIX "cellgate-"
#define SB_POD_SELECTOR "app.kubernetes.io/name=cellgate-session"
/* "spare" in the pool, and else "claimed". */
#define SB_POD_STATE_LABEL "cellgate/state"

typedef struct {
    const char *name;
    sb_limits limits;
    const sb_lock *lock;
    const char *storage_class; /* NULL: the workspace lasts as long as the pod. */
    bool spare;
} sb_pod_plan;

/* `template` is the member of that name of a PodTemplate. NULL if it is not fit. */
json_t *sb_pod_make(const json_t *template, const sb_pod_plan *plan, sb_error *error);
json_t *sb_pod_make_claim(const sb_pod_plan *plan);
