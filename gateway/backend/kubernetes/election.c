/* The Lease. A replica takes it when it has seen it unchanged for its whole duration, so no clocks
 * are compared. Its holder ends well before that, counted from when it last asked to renew it. */
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

#include "gateway/backend/kubernetes/parts.h"
#include "gateway/base/clock.h"
#include "kernelproto/message.h"
#include "sandbox/smallfile.h"

#define LEASE_NAME "cellgate"
#define DURATION_S 15
#define TENURE_MS 10000
#define RENEW_EVERY_MS 2000
#define LOOK_EVERY_MS 500
#define CALL_LIMIT_MS 3000
#define STALL_LIMIT_MS 60000

struct gw_election {
    gw_api *api;
    gw_replicas *replicas;
    int won;
    char identity[128]; /* "ADDRESS PORT UUID" */
    timer_t fence;
    _Atomic int64_t pulse_ms;

    pthread_mutex_t turn; /* Held for each round, and guards these. */
    json_t *lease;
    int64_t seen_ms; /* When it last changed. */
    bool leading, failing;
};

static void fall(int signal_number)
{
    (void)signal_number;
    static const char note[] = "cellgate serve: this replica has lost the Lease, and stops\n";
    (void)!write(STDERR_FILENO, note, sizeof note - 1);
    _exit(1);
}

static const char *holder_of(const json_t *lease)
{
    return sb_json_text(json_object_get(lease, "spec"), "holderIdentity");
}

static json_int_t number_of(const json_t *lease, const char *name)
{
    return json_integer_value(json_object_get(json_object_get(lease, "spec"), name));
}

/* Takes `lease`, which may be NULL. */
static void observe(gw_election *self, json_t *lease)
{
    if (strcmp(gw_api_meta(lease, "resourceVersion"),
               gw_api_meta(self->lease, "resourceVersion")) != 0)
        self->seen_ms = sb_now_ms();
    const char *holder = holder_of(lease);
    if (strcmp(holder, holder_of(self->lease)) != 0) {
        size_t size = strcspn(holder, " ");
        gw_leader leader = {.port = (uint16_t)strtoul(holder + size, NULL, 10)};
        snprintf(leader.address, sizeof leader.address, "%.*s", (int)size, holder);
        gw_replicas_follow(self->replicas, leader);
    }
    json_decref(self->lease);
    self->lease = lease;
}

static int call(gw_election *self, const char *method, const json_t *body, sb_error *error)
{
    json_t *lease = NULL;
    gw_api_request request = {method, "leases", strcmp(method, "POST") ? LEASE_NAME : NULL, body,
                              sb_now_ms() + CALL_LIMIT_MS};
    int result = gw_api_call(self->api, request, &lease, error);
    if (result == 0)
        observe(self, lease);
    return result;
}

/* It holds the version that was seen, so of two replicas only one succeeds. */
static int write_holder(gw_election *self, const char *holder, sb_error *error)
{
    char now[KP_DATE_SIZE];
    kp_date_format(gw_unix_us(), now);
    json_auto_t *draft = gw_must(
        json_pack("{ss ss s{ss ss*} s{ss si ss sI}}", "apiVersion", "coordination.k8s.io/v1",
                  "kind", "Lease", "metadata", "name", LEASE_NAME, "resourceVersion",
                  self->lease ? gw_api_meta(self->lease, "resourceVersion") : NULL, "spec",
                  "holderIdentity", holder, "leaseDurationSeconds", DURATION_S, "renewTime", now,
                  "leaseTransitions", number_of(self->lease, "leaseTransitions") + !self->leading));
    return call(self, self->lease ? "PUT" : "POST", draft, error);
}

static int hold(gw_election *self, sb_error *error)
{
    int64_t end_ms = sb_now_ms() + TENURE_MS;
    int result = write_holder(self, self->identity, error);
    if (result < 0)
        return result;
    /* A timer of the kernel's, so that a process that was stopped or starved ends when it wakes. */
    struct itimerspec end = {.it_value = {end_ms / 1000, end_ms % 1000 * 1000000}};
    if (timer_settime(self->fence, TIMER_ABSTIME, &end, NULL) < 0)
        fall(0);
    if (!self->leading) {
        gw_log(GW_LOG_INFO, "replica.leading", "identity", self->identity);
        (void)eventfd_write(self->won, 1); /* The counter cannot fill. */
    }
    self->leading = true;
    return 0;
}

static int renew(gw_election *self, sb_error *error)
{
    if (self->pulse_ms && sb_now_ms() - self->pulse_ms > STALL_LIMIT_MS)
        return sb_fail(error, -ETIMEDOUT, "the gateway's loop has stalled");
    int result = hold(self, error);
    if (result != -EEXIST || (result = call(self, "GET", NULL, error)) < 0)
        return result;
    if (strcmp(holder_of(self->lease), self->identity) != 0)
        fall(0);
    return hold(self, error);
}

static bool is_vacant(const gw_election *self)
{
    /* This process listens where that holder did, so it has ended. */
    const char *holder = holder_of(self->lease);
    size_t place = (size_t)(strrchr(self->identity, ' ') + 1 - self->identity);
    bool is_local = !strncmp(holder, "127.", 4) || !strncmp(holder, "::1 ", 4);
    return !*holder || (!is_local && !strncmp(holder, self->identity, place)) ||
           sb_now_ms() - self->seen_ms > number_of(self->lease, "leaseDurationSeconds") * 1000;
}

static int stand(gw_election *self, sb_error *error)
{
    int result = call(self, "GET", NULL, error);
    /* Whoever held a Lease that was deleted may not know yet. */
    if (result == -ENOENT && (!self->lease || is_vacant(self)))
        observe(self, NULL);
    else if (result < 0)
        return result;
    result = is_vacant(self) ? hold(self, error) : 0;
    return result == -EEXIST ? 0 : result;
}

static void run(void *context)
{
    gw_election *self = context;
    sigset_t fence;
    sigemptyset(&fence);
    sigaddset(&fence, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &fence, NULL);
    for (;;) {
        sb_error error;
        pthread_mutex_lock(&self->turn);
        int result = self->leading ? renew(self, &error) : stand(self, &error);
        if (result < 0 && !self->failing)
            gw_log(GW_LOG_WARNING, "lease.failed", "cause", error.text);
        self->failing = result < 0;
        useconds_t pause_ms = self->leading && result == 0 ? RENEW_EVERY_MS : LOOK_EVERY_MS;
        pthread_mutex_unlock(&self->turn);
        usleep(pause_ms * 1000);
    }
}

gw_election *gw_election_start(gw_cluster *cluster, int won)
{
    gw_election *self = gw_alloc(sizeof *self);
    self->api = cluster->api;
    self->replicas = cluster->replicas;
    self->won = won;
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    snprintf(self->identity, sizeof self->identity, "%s %d %s", cluster->config->replica_address,
             (int)cluster->config->replica_port, id);
    pthread_mutex_init(&self->turn, NULL);
    signal(SIGALRM, fall);
    if (timer_create(CLOCK_BOOTTIME, NULL, &self->fence) == 0 && sb_thread_start(run, self) == 0)
        return self;
    free(self);
    return NULL;
}

void gw_election_pulse(gw_election *election)
{
    election->pulse_ms = sb_now_ms();
}

/* The turn is never given back. */
void gw_election_resign(gw_election *election)
{
    sb_error error;
    pthread_mutex_lock(&election->turn);
    if (election->leading && write_holder(election, "", &error) < 0)
        gw_log(GW_LOG_WARNING, "lease.failed", "cause", error.text);
}
