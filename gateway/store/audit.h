/* The audit log: hash-chained records of who did what. */
#pragma once

#include <jansson.h>

#include "gateway/base/caller.h"
#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "gateway/store/chain.h"
#include "kernelproto/span.h"

#define GW_AUDIT_FOLDER "audit"

typedef struct gw_audit gw_audit;

/* The working folder is the gateway's part of the state folder. */
gw_audit *gw_audit_open(gw_gateway *gateway, gw_error *error);
void gw_audit_destroy(gw_audit **audit_p);

typedef struct {
    const char *event;       /* As "session.create", "execute" or "execute.end". */
    const gw_caller *caller; /* Who did it. */
    const char *tenant;  /* Who owns the subject, and may read the record. NULL: the caller's. */
    const char *session; /* May be NULL. */
    kp_span code;        /* What is about to run, whole. May be empty. */
    json_t *details;     /* An object or NULL, which is consumed. No token and no env value. */
} gw_audit_entry;

/* Once this returns true, the record survives the death of the process. On false (503, logged
 * here), what it describes must not be started. `error` may be NULL for what is already done. */
bool gw_audit_write(gw_audit *audit, const gw_audit_entry *entry, gw_error *error);

/* The last record that was written. */
gw_chain gw_audit_head(const gw_audit *audit);
/* Between a call with true and one with false, retention starts no deletion. Calls nest. */
void gw_audit_hold_files(gw_audit *audit, bool held);
