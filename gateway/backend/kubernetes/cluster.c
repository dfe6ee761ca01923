#include <poll.h>
#include <sodium.h>
#include <sys/eventfd.h>

#include "gateway/backend/kubernetes/parts.h"
#include "sandbox/smallfile.h"

#define KEY_NAME "cellgate-key"
#define KEY_FORMAT 1
#define PULSE_MS 1000

static const sb_runtime runtime = {
    .name = "kubernetes",
    .isolates = true,
    .sets_limits = true,
    .holds_workspaces = true,
    .claims_spares = true,
    .runs_elsewhere = true,
};

static bool check_config(const gw_config *config, gw_error *error)
{
    for (size_t i = 0; i < config->template_count; i++)
        if (json_object_size(config->templates[i].mounts))
            return gw_fail(error, 500, "cannot_serve",
                           "the template %s mounts a folder of this machine, which no pod can see: "
                           "give its PodTemplate a volume instead",
                           config->templates[i].name);
    return true;
}

/* Whichever replica comes first makes it. */
static int load_master_key(gw_cluster *self, sb_error *error)
{
    char hex[2 * sizeof self->master + 1];
    randombytes_buf(self->master, sizeof self->master);
    sodium_bin2hex(hex, sizeof hex, self->master, sizeof self->master);
    json_auto_t *fresh = json_pack("{si ss}", "format", KEY_FORMAT, "key", hex);
    json_auto_t *draft = gw_api_wrap(KEY_NAME, "key", fresh);
    json_object_set_new(draft, "immutable", json_true());
    json_auto_t *secret = NULL;
    int result =
        gw_api_call(self->api, (gw_api_request){"POST", "secrets", .body = draft}, &secret, error);
    if (result == -EEXIST)
        result = gw_api_call(self->api, (gw_api_request){"GET", "secrets", .name = KEY_NAME},
                             &secret, error);
    if (result < 0)
        return result;
    json_auto_t *stored = gw_api_unwrap(secret);
    const char *key = sb_json_text(stored, "key");
    if (json_integer_value(json_object_get(stored, "format")) != KEY_FORMAT ||
        strlen(key) != strlen(hex) ||
        sodium_hex2bin(self->master, sizeof self->master, key, strlen(key), NULL, NULL, NULL) < 0)
        return sb_fail(error, -EBADMSG,
                       "the Secret " KEY_NAME " is damaged, or of a newer cellgate");
    return 0;
}

static int describe_host(gw_cluster *self, sb_host *host, sb_error *error)
{
    json_auto_t *about = NULL;
    int result = gw_api_call(self->api, (gw_api_request){.resource = "/version"}, &about, error);
    *host = (sb_host){.runtime = &runtime,
                      .no_cgroups = {"Kubernetes cannot freeze a pod"},
                      .no_checkpoints = {"Kubernetes cannot save and restore a pod"}};
    snprintf(host->version, sizeof host->version, "%s", sb_json_text(about, "gitVersion"));
    return result;
}

static bool follow(gw_cluster *self, int listener, int signals)
{
    int won = eventfd(0, EFD_CLOEXEC);
    self->election = gw_must(won < 0 ? NULL : gw_election_start(self, won));
    for (;;) {
        struct pollfd fds[] = {{signals, POLLIN, 0}, {won, POLLIN, 0}, {listener, POLLIN, 0}};
        if (poll(fds, 3, -1) <= 0)
            continue;
        if (fds[0].revents || fds[1].revents)
            return !fds[0].revents;
        gw_replicas_forward(self->replicas, listener);
    }
}

static void pulse(void *context)
{
    gw_cluster *self = context;
    gw_election_pulse(self->election);
    gw_timer_start(&self->pulse, PULSE_MS);
}

bool gw_cluster_join(gw_gateway *gateway, gw_split *split, int signals, gw_error *error)
{
    gw_api *api = check_config(gateway->config, error) ? gw_api_new(gateway->config, error) : NULL;
    if (!api)
        return false;
    gw_cluster *self = gateway->cluster = gw_alloc(sizeof *self);
    *self = (gw_cluster){.gateway = gateway,
                         .config = gateway->config,
                         .api = api,
                         .blueprints = gw_must(json_object()),
                         .homes = gw_must(json_object())};
    pthread_mutex_init(&self->lock, NULL);
    sb_error cause;
    if (describe_host(self, &split->policy.host, &cause) < 0 || load_master_key(self, &cause) < 0)
        return gw_fail(error, 500, "cannot_serve", "%s", cause.text);
    if (!(self->replicas = gw_replicas_new(self, error)) || !follow(self, split->listener, signals))
        return false;
    if (!(self->pods = gw_pods_start(api, &cause)) ||
        !(gateway->records = gw_cluster_open_records(self, &cause)))
        return gw_fail(error, 500, "cannot_serve", "%s", cause.text);
    gw_timer_init(&self->pulse, gateway->loop, pulse, self);
    gw_timer_start(&self->pulse, 0);
    return (split->launcher = gw_pod_launcher_start(self)) >= 0 ||
           gw_fail(error, 500, "cannot_serve", "cannot start the launcher: %s",
                   strerror(-split->launcher));
}

bool gw_cluster_serve(gw_cluster *cluster, gw_http *http, gw_error *error)
{
    int result = gw_replicas_serve(cluster->replicas, http);
    return result == 0 ||
           gw_fail(error, 500, "cannot_serve", "cannot serve the replicas: %s", strerror(-result));
}

void gw_cluster_stop(gw_cluster *cluster)
{
    cluster->stopping = true;
    gw_replicas_stop(cluster->replicas);
}

void gw_cluster_leave(gw_cluster *cluster, int status)
{
    if (cluster->election)
        gw_election_resign(cluster->election);
    /* The libraries' exit handlers must not run under the threads that still use them. */
    fflush(NULL);
    _exit(status);
}
