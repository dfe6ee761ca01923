/* Who is asking. A plain value: copy it freely. */
#pragma once

#include <stdbool.h>

#include "gateway/base/bounds.h"

#define GW_ADMIN_TENANT "admin"

typedef struct {
    char tenant[GW_NAME_SIZE];
    char token_id[40]; /* Names the token in the audit log. It is no secret. */
    bool admin;        /* Sees every tenant's things. */
    const char *door;  /* Static: "http", "jupyter", "zeromq", "mcp", "e2b" or "gateway". */
    char peer[48];     /* The address, or "". */
} gw_caller;

/* For what the gateway does by itself. */
#define GW_SELF (&(const gw_caller){.tenant = GW_ADMIN_TENANT, .admin = true, .door = "gateway"})
