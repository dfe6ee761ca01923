/* Every setting, and the records that hold them. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"

#define TEN_YEARS_S (3650 * 86400.0)
#define MAX_POOL 1024
#define MAX_MB (1 << 30)

/* A row is the key, the type, the field, the default, the help, and a number's range. */
/* clang-format off */
#define AT(field) offsetof(gw_config, field)
const gw_setting gw_gateway_settings[] = {
    {"listen", &gw_address_value, AT(listen), "127.0.0.1:8888",
     "where to serve HTTP; port 0 takes a free one", 0, 0},
    {"token", &gw_token_value, AT(token), NULL,
     "the operator's token (default: $CELLGATE_TOKEN, or one kept in the state folder)", 0, 0},
    {"token_file", &gw_token_file_value, AT(token), NULL,
     "a file that holds that token", 0, 0},
    {"state_dir", &gw_path_value, AT(state_dir), NULL,
     "where sessions are kept (default: /var/lib/cellgate/state, or ~/.local/state/cellgate)", 0, 0},
    {"data_dir", &gw_path_value, AT(data_dir), NULL,
     "where images and runsc are kept (default: as for `cellgate image`)", 0, 0},
    {"user", &gw_name_value, AT(user), NULL,
     "whom the gateway becomes when root starts it (default: cellgate, or else nobody)", 0, 0},
    {"runtime", &gw_name_value, AT(runtime), "runsc",
     "what runs the sandboxes", 0, 0},
    {"log_level", &gw_log_level_value, AT(log_level), "info",
     "debug, info, warning or error", 0, 0},
    {"ephemeral", &gw_switch_value, AT(ephemeral), "no",
     "keep nothing: start kernels cold, stop with the parent process, remove the state folder", 0, 0},
    {"recover", &gw_switch_value, AT(recover), "no",
     "start even if state.db is missing or damaged, and set the sessions' files aside", 0, 0},
    {"tls_cert", &gw_pem_value, AT(tls_cert), NULL,
     "serve HTTPS with this certificate chain, in PEM", 0, 0},
    {"tls_key", &gw_pem_value, AT(tls_key), NULL,
     "its private key, in PEM and without a password", 0, 0},
    {"base_path", &gw_base_path_value, AT(base_path), "/",
     "the path under which every route is served", 0, 0},
    {"allow_origin", &gw_list_value, AT(allow_origin), "",
     "origins whose pages may call the gateway, as https://app.example, or *", 0, 0},
    {"allow_hosts", &gw_list_value, AT(allow_hosts), "",
     "names that clients may call it by (default: on loopback only localhost, else any)", 0, 0},
    {"max_connections", &gw_integer_value, AT(max_connections), "2048",
     "the most requests and WebSockets at once; a tenant gets half", 1, 1000000},
    {"client_timeout", &gw_seconds_value, AT(client_timeout_s), "75s",
     "how long an HTTP client may stall or idle before it is disconnected", 0.1, 86400},
    {"max_sessions", &gw_integer_value, AT(max_sessions), "256",
     "the most sessions at once, hibernated ones included", 1, 100000},
    {"pool", &gw_integer_value, AT(pool), "2",
     "sandboxes of the python3 template kept ready", 0, MAX_POOL},
    {"start_timeout", &gw_seconds_value, AT(start_timeout_s), "60s",
     "how long a kernel may take to start", 0.1, 86400},
    {"interrupt_grace", &gw_seconds_value, AT(interrupt_grace_s), "5s",
     "how long a kernel may ignore interrupts before it is killed", 0.1, 86400},
    {"freeze_after", &gw_seconds_value, AT(freeze_after_s), "5s",
     "idle time after which a session stops using CPU", 0, TEN_YEARS_S},
    {"hibernate_after", &gw_seconds_value, AT(hibernate_after_s), "15m",
     "idle time after which a session moves to disk", 0, TEN_YEARS_S},
    {"idle_timeout", &gw_seconds_value, AT(idle_timeout_s), "never",
     "idle time after which a session is deleted, unless it names its own", 0, TEN_YEARS_S},
    {"ttl", &gw_seconds_value, AT(ttl_s), "never",
     "age at which a session is deleted, unless it names its own", 0, TEN_YEARS_S},
    {"memory_budget_mb", &gw_integer_value, AT(memory_budget_mb), "0",
     "memory of all sandboxes above which idle ones hibernate; 0 for none", 0, MAX_MB},
    {"min_free_memory_mb", &gw_integer_value, AT(min_free_memory_mb), "512",
     "available memory below which idle sessions hibernate", 0, MAX_MB},
    {"min_free_disk_mb", &gw_integer_value, AT(min_free_disk_mb), "2048",
     "free space, at most a tenth of the disk, below which workspaces cannot grow", 0, MAX_MB},
    {"snapshot_budget_mb", &gw_integer_value, AT(snapshot_budget_mb), "51200",
     "disk for snapshots and hibernated sessions", 1, MAX_MB},
    {"snapshot_ttl", &gw_seconds_value, AT(snapshot_ttl_s), "7d",
     "age at which a snapshot without a name is deleted", 0, TEN_YEARS_S},
    {"max_message_mb", &gw_integer_value, AT(max_message_mb), "64",
     "the largest request body, and the largest message to or from a kernel", 1, 1024},
    {"max_stream_kb", &gw_integer_value, AT(max_stream_kb), "4096",
     "what is kept of a cell's stdout, and again of its stderr", 1, 1 << 20},
    {"max_output_mb", &gw_integer_value, AT(max_output_mb), "32",
     "what is kept of a cell's other outputs", 1, 1024},
    {"audit_max_mb", &gw_integer_value, AT(audit_max_mb), "4096",
     "Size of the audit log above which its oldest records are deleted", 1, 1 << 20},
    {"audit_max_age", &gw_seconds_value, AT(audit_max_age_s), "never",
     "Age at which audit records are deleted", 0, TEN_YEARS_S},
    {"audit_min_age", &gw_seconds_value, AT(audit_min_age_s), "0",
     "Age below which no audit record is deleted; if such records fill the log, nothing runs",
     0, TEN_YEARS_S},
    {"zeromq", &gw_switch_value, AT(zeromq), "yes",
     "let POST /v1/sessions/{id}/connection open ZeroMQ ports", 0, 0},
    {"zeromq_address", &gw_ip_value, AT(zeromq_address), "127.0.0.1",
     "where those ports are bound; what crosses a network is not encrypted", 0, 0},
    {"zeromq_host", &gw_name_value, AT(zeromq_host), NULL,
     "the host that connection files name (default: that address)", 0, 0},
    {"zeromq_ports", &gw_ports_value, AT(zeromq_ports), "any",
     "the range that they come from; a connection takes five", 0, 0},
    {"kubernetes_namespace", &gw_name_value, AT(kubernetes_namespace), "cellgate-sessions",
     "with --runtime kubernetes: where pods and records are kept", 0, 0},
    {"kubernetes_credentials", &gw_path_value, AT(kubernetes_credentials), NULL,
     "a folder with the cluster's ca.crt and a token (default: the pod's service account)", 0, 0},
    {"replica_address", &gw_ip_value, AT(replica_address), "127.0.0.1",
     "where the other replicas reach this one: its pod's address", 0, 0},
    {"replica_port", &gw_integer_value, AT(replica_port), "8889",
     "the port for that", 1, 65535},
    {0},
};
#undef AT

#define AT(field) offsetof(gw_template_config, field)
const gw_setting gw_template_settings[] = {
    {"image", &gw_name_value, AT(image), NULL,
     "the image (default: the template's name)", 0, 0},
    {"kernel", &gw_name_value, AT(kernel), NULL,
     "the image's kernelspec (default: the template's name, python3, or the first)", 0, 0},
    {"display_name", &gw_text_value, AT(display_name), NULL,
     "the name that Jupyter shows (default: the kernel's)", 0, 0},
    {"pool", &gw_integer_value, AT(pool), "0",
     "sandboxes kept ready", 0, MAX_POOL},
    {"memory_mb", &gw_integer_value, AT(limits.memory_mb), "1024",
     "a session's memory", SB_MIN_MEMORY_MB, SB_MAX_MEMORY_MB},
    {"cpus", &gw_number_value, AT(limits.cpus), "1",
     "a session's share of processors", SB_MIN_CPUS, SB_MAX_CPUS},
    {"processes", &gw_integer_value, AT(limits.processes), "256",
     "a session's processes and threads", SB_MIN_PROCESSES, SB_MAX_PROCESSES},
    {"disk_mb", &gw_integer_value, AT(limits.disk_mb), "10240",
     "the size of a session's workspace", SB_MIN_DISK_MB, SB_MAX_DISK_MB},
    {"env.", &gw_variable_value, AT(env), NULL,
     "sets the environment variable NAME", 0, 0},
    {"preload", &gw_modules_value, AT(preload), NULL,
     "Python modules imported at boot (default: numpy, pandas, matplotlib.pyplot)", 0, 0},
    {"code", &gw_code_value, AT(seed), NULL,
     "code run once at boot; every session starts with what it defines", 0, 0},
    {"code_file", &gw_code_file_value, AT(seed), NULL,
     "a file of such code", 0, 0},
    {"notebook", &gw_notebook_value, AT(seed), NULL,
     "a notebook whose code cells are run likewise", 0, 0},
    {"allow", &gw_list_value, AT(allow), "",
     "hosts that sessions may reach, as host[:port] or *.domain[:port]", 0, 0},
    {"mount.", &gw_mount_value, AT(mounts), NULL,
     "shows a folder of the host at /data/NAME, read-only", 0, 0},
    {"tenants", &gw_list_value, AT(tenants), "",
     "who may use it, or * (default: all, unless it has mounts or variables)", 0, 0},
    {"trusted_output", &gw_switch_value, AT(trusted_output), "no",
     "let output run scripts in a frontend's own page", 0, 0},
    {"storage_class", &gw_name_value, AT(storage_class), NULL,
     "with --runtime kubernetes: keeps each workspace on a volume claim of this class", 0, 0},
    {0},
};
#undef AT

#define AT(field) offsetof(gw_tenant_config, field)
static const gw_setting tenant_settings[] = {
    {"max_sessions", &gw_integer_value, AT(max_sessions), NULL,
     "The most sessions at once, hibernated ones included", 1, 100000},
    {"total_memory_mb", &gw_integer_value, AT(total_memory_mb), NULL,
     "The sum of memory_mb over sessions that are awake", SB_MIN_MEMORY_MB, MAX_MB},
    {"total_disk_mb", &gw_integer_value, AT(total_disk_mb), NULL,
     "The sum of disk_mb over sessions, and of the sizes of snapshots", SB_MIN_DISK_MB, MAX_MB},
    {"requests_per_second", &gw_number_value, AT(requests_per_second), NULL,
     "The sustained rate of requests", 0.001, 1000000},
    {"request_burst", &gw_integer_value, AT(request_burst), NULL,
     "Requests that may come at once (default: those of ten seconds)", 1, 10000000},
    {"max_memory_mb", &gw_integer_value, AT(ceilings.memory_mb), NULL,
     "The most that a session may ask for", SB_MIN_MEMORY_MB, SB_MAX_MEMORY_MB},
    {"max_cpus", &gw_number_value, AT(ceilings.cpus), NULL,
     "Likewise", SB_MIN_CPUS, SB_MAX_CPUS},
    {"max_processes", &gw_integer_value, AT(ceilings.processes), NULL,
     "Likewise", SB_MIN_PROCESSES, SB_MAX_PROCESSES},
    {"max_disk_mb", &gw_integer_value, AT(ceilings.disk_mb), NULL,
     "Likewise", SB_MIN_DISK_MB, SB_MAX_DISK_MB},
    {0},
};
#undef AT
/* clang-format on */

static void *open_template(gw_config *config, const char *name)
{
    for (size_t i = 0; i < config->template_count; i++)
        if (!strcmp(config->templates[i].name, name))
            return &config->templates[i];
    if (config->template_count == GW_MAX_SECTIONS)
        return NULL;
    config->templates = gw_must(
        reallocarray(config->templates, config->template_count + 1, sizeof *config->templates));
    gw_template_config *added = &config->templates[config->template_count++];
    *added = (gw_template_config){.image = gw_copy_text(name),
                                  .seed = gw_must(json_array()),
                                  .env = gw_must(json_object()),
                                  .mounts = gw_must(json_object())};
    snprintf(added->name, sizeof added->name, "%s", name);
    gw_settings_set_defaults(gw_template_settings, added);
    return added;
}

static void *open_tenant(gw_config *config, const char *name)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (!strcmp(config->tenants[i].name, name))
            return &config->tenants[i];
    if (config->tenant_count == GW_MAX_SECTIONS)
        return NULL;
    config->tenants =
        gw_must(reallocarray(config->tenants, config->tenant_count + 1, sizeof *config->tenants));
    gw_tenant_config *added = &config->tenants[config->tenant_count++];
    *added = (gw_tenant_config){0};
    snprintf(added->name, sizeof added->name, "%s", name);
    return added;
}

const gw_section gw_sections[] = {
    {"template", gw_template_settings, open_template},
    {"tenant", tenant_settings, open_tenant},
    {0},
};

gw_config *gw_config_new(void)
{
    gw_config *config = gw_alloc(sizeof *config);
    gw_settings_set_defaults(gw_gateway_settings, config);
    open_template(config, GW_DEFAULT_TEMPLATE);
    config->templates[0].pool = GW_POOL_OF_GATEWAY;
    return config;
}

void gw_config_destroy(gw_config **config_p)
{
    gw_config *config = *config_p;
    if (!config)
        return;
    for (size_t i = 0; i < config->template_count; i++)
        gw_settings_release(gw_template_settings, &config->templates[i]);
    free(config->templates);
    free(config->tenants);
    gw_settings_release(gw_gateway_settings, config);
    free(config);
    *config_p = NULL;
}
