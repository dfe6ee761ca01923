/* The operator's settings: defaults, then the file, then the environment, then the flags. Every
 * file that they name is read here, before the gateway gives up root. Paths are absolute. */
#pragma once

#include <jansson.h>

#include "gateway/base/bounds.h"
#include "gateway/base/error.h"
#include "gateway/base/log.h"
#include "gateway/base/option.h"
#include "sandbox/limits.h"

#define GW_DEFAULT_TEMPLATE "python3"

typedef struct {
    char name[GW_NAME_SIZE];
    char *display_name; /* NULL: the kernel's. */
    char *image;        /* Default: the template's name. */
    char *kernel;       /* NULL: the one named as the template, else python3, else the first. */
    char *preload;   /* Modules, with commas between. NULL: numpy, pandas and pyplot, if present. */
    json_t *seed;    /* Array of the code to run once at boot, in the order written. */
    json_t *env;     /* Object of strings. */
    json_t *allow;   /* Array of network rules. */
    json_t *mounts;  /* Object: a name under /data, and the host folder shown there read-only. */
    json_t *tenants; /* Array of names, or "*". See gateway/access/templates.h. */
    char *storage_class; /* In a cluster: of the workspaces' claims. NULL for none. */
    sb_limits limits;
    int64_t pool;
    bool trusted_output; /* No: frontends get output through gateway/output/filter.h. */
} gw_template_config;

/* Zero means not set. See gateway/access/tenants.h. */
typedef struct {
    char name[GW_NAME_SIZE];
    int64_t max_sessions, total_memory_mb, total_disk_mb;
    double requests_per_second;
    int64_t request_burst;
    sb_limits ceilings;
} gw_tenant_config;

typedef struct {
    int64_t first, last; /* Both zero for any. */
} gw_port_range;

/* A time of zero means never. */
typedef struct gw_config {
    char *listen;    /* HOST:PORT, 127.0.0.1:8888. Port 0 takes a free one. */
    char *token;     /* NULL: a generated one, kept in the state folder. */
    char *state_dir; /* /var/lib/cellgate/state for root, else ~/.local/state/cellgate. */
    char *data_dir;  /* NULL: the default folders of sandbox/image/store.h. */
    char *user;      /* Whom root becomes. NULL: cellgate, or else nobody. */
    char *runtime;   /* runsc. */
    gw_log_level log_level;
    bool recover;
    bool ephemeral; /* Keeps nothing. `state_dir` is then NULL unless the operator named one. */

    char *tls_cert, *tls_key; /* The PEM texts. Both or neither. */
    char *base_path;          /* "" or as "/gateway". */
    json_t *allow_origin;     /* Array: the origins whose pages may call, or "*". */
    json_t *allow_hosts;      /* Array: the names that the Host header may have, or "*". */
    int64_t max_connections;  /* 2048: that serve a request at once. */
    double client_timeout_s;  /* 75. */

    int64_t max_sessions;       /* 256, hibernated ones included. */
    int64_t pool;               /* 2: of the default template. Others default to 0. */
    double start_timeout_s;     /* 60. */
    double interrupt_grace_s;   /* 5: from the first interrupt until the kernel is killed. */
    double freeze_after_s;      /* 5. */
    double hibernate_after_s;   /* 900. */
    double idle_timeout_s;      /* 0: the default for sessions, which are then deleted. */
    double ttl_s;               /* 0: likewise. */
    int64_t memory_budget_mb;   /* 0: none. Of all sandboxes; above it, idle ones hibernate. */
    int64_t min_free_memory_mb; /* 512. Below it, likewise. */
    int64_t min_free_disk_mb;   /* 2048. Below it, workspaces cannot grow. */
    int64_t snapshot_budget_mb; /* 51200: of snapshots and hibernated sessions. */
    double snapshot_ttl_s;      /* 604800: of snapshots that users take. */
    int64_t max_message_mb;     /* 64: of a request body, and of one message either way. */
    int64_t max_stream_kb;      /* 4096: kept of a cell's stdout, and again of its stderr. */
    int64_t max_output_mb;      /* 32: kept of a cell's other outputs. */
    int64_t audit_max_mb;       /* 4096: above it, the oldest records are deleted. */
    double audit_max_age_s;     /* 0: of records. */
    double audit_min_age_s;     /* 0: younger records stay, even if nothing more can run. */

    bool zeromq;          /* Yes: whether sessions may have ZeroMQ endpoints. */
    char *zeromq_address; /* 127.0.0.1: where they are bound. */
    char *zeromq_host;    /* NULL: that address. What connection files name. */
    gw_port_range zeromq_ports;

    char *kubernetes_namespace;   /* cellgate-sessions. */
    char *kubernetes_credentials; /* The service account's folder. */
    char *replica_address;        /* Where the other replicas reach this one. */
    int64_t replica_port;         /* 8889. */

    gw_template_config *templates; /* The first is GW_DEFAULT_TEMPLATE. */
    size_t template_count;
    gw_tenant_config *tenants;
    size_t tenant_count;
} gw_config;

/* Reads the arguments of `cellgate serve` or `cellgate doctor`. NULL with an error. */
gw_config *gw_config_load(int argc, char **argv, gw_error *error);
void gw_config_destroy(gw_config **config_p);
/* A new string. */
char *gw_config_default_state_dir(void);
#define gw_config_auto __attribute__((cleanup(gw_config_destroy))) gw_config

/* The flags, for a verb's `option_at`. The texts last until the next call. */
bool gw_config_option_at(size_t index, gw_option *out);
/* A paragraph for the description of such a verb. */
#define GW_CONFIG_HELP                                                                             \
    "Every flag is also a key of the INI file: --max-sessions 8 is max_sessions = 8. Flags win "   \
    "over the file. A TIME is 90, 0.5s, 15m, 12h, 7d or never. The flags from --image on change "  \
    "the template " GW_DEFAULT_TEMPLATE "; in the file they go under [template NAME]."
