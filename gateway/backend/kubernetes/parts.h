/* What the files of this folder share. Failures are a negative errno. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "gateway/backend/kubernetes/api.h"
#include "gateway/backend/kubernetes/cluster.h"
#include "gateway/base/fields.h"
#include "gateway/base/log.h"
#include "gateway/base/loop.h"
#include "gateway/base/memory.h"
#include "sandbox/kubernetes/spec.h"
#include "sandbox/kubernetes/status.h"
#include "sandbox/launcher/answer.h"
#include "sandbox/pod/service.h"
#include "sandbox/pod/tcp.h"
#include "sandbox/thread.h"

typedef struct gw_election gw_election;
typedef struct gw_pods gw_pods;
typedef struct gw_replicas gw_replicas;

struct gw_cluster {
    gw_gateway *gateway;
    const gw_config *config;
    gw_api *api;
    unsigned char master[SB_SEALED_KEY_BYTES];
    gw_election *election;
    gw_replicas *replicas;
    gw_pods *pods;
    gw_timer pulse;
    int requests; /* The launcher's end of its socket. */
    atomic_bool stopping;

    pthread_mutex_t lock; /* Guards the rest. */
    json_t *blueprints;   /* The text of each template's PodTemplate. */
    json_t *homes;        /* The volume of each sandbox that was launched or attached. */
};

/* election.c */
/* `won` is an eventfd. The cluster's replicas are told of each new holder. */
gw_election *gw_election_start(gw_cluster *cluster, int won);
/* After the first call, the Lease is renewed only as long as calls keep coming. */
void gw_election_pulse(gw_election *election);
void gw_election_resign(gw_election *election);

/* replicas.c */
typedef struct {
    char address[48]; /* "" for none. */
    uint16_t port;
} gw_leader;

gw_replicas *gw_replicas_new(gw_cluster *cluster, gw_error *error);
/* Ends the connections to the leader before it, which closes none if it hangs or has lost its node.
 */
void gw_replicas_follow(gw_replicas *replicas, gw_leader leader);
/* Accepts one client, and passes it on to the leader. */
void gw_replicas_forward(gw_replicas *replicas, int listener);
int gw_replicas_serve(gw_replicas *replicas, gw_http *http);
void gw_replicas_stop(gw_replicas *replicas);

/* pods.c: a watched copy of each pod's status, by the id of its volume. */
typedef struct {
    char text[sizeof SB_POD_PREFIX + SB_ID_SIZE];
} gw_pod_name;

gw_pod_name gw_pod_name_of(const char *volume);
/* NULL unless the object is named for one. */
const char *gw_pod_volume_of(const char *name);
gw_pods *gw_pods_start(gw_api *api, sb_error *error);
/* A pod that was deleted lately is still told of, as SB_POD_GONE. */
sb_pod_status gw_pods_get(gw_pods *pods, const char *volume);
/* Waits a moment for news that differs from `known`. */
void gw_pods_await(gw_pods *pods, const char *volume, const sb_pod_status *known);
/* A new array of the volumes whose pods are not being deleted. */
json_t *gw_pods_list(gw_pods *pods);

/* A connection to one run of a pod's container. gVisor has a network stack of its own, so a pod
 * that is killed closes nothing. When the cluster tells of such an end, `fd` is given only a few
 * seconds to show life. It is not cut, since the news may be older than the connection. */
typedef struct gw_pod_tie {
    LIST_ENTRY(gw_pod_tie) link;
    char volume[SB_ID_SIZE], uid[SB_POD_UID_SIZE];
    json_int_t restarts;
    int fd;
} gw_pod_tie;

void gw_pods_tie(gw_pods *pods, gw_pod_tie *tie, const char *volume, const sb_pod_status *pod,
                 int fd);
/* Before `fd` is closed. */
void gw_pods_untie(gw_pods *pods, gw_pod_tie *tie);

/* link.c */
/* Calls the pod at `address`, and gives its answer. -ENOTCONN, and no connection, without one. */
int gw_pod_dial(gw_cluster *cluster, const char *volume, const char *address,
                const sb_pod_request *request, sb_sealed *out);
/* Takes the connection, and gives the answer the descriptors of its stream. */
int gw_pod_relay(gw_cluster *cluster, const char *volume, const sb_pod_status *pod,
                 sb_sealed *sealed, sb_answer *answer);

/* launcher.c, launch.c and describe.c */
typedef struct {
    gw_cluster *cluster;
    sb_request request;
    int socket;
    int64_t deadline_ms;
    sb_answer answer;
    sb_error error;
} gw_pod_job;

int gw_pod_launcher_start(gw_cluster *cluster);
/* NULL, with the job's error, if there is none of the request's name. */
const gw_template_config *gw_pod_template(gw_pod_job *job);
/* Makes the pod of the request's volume if need be, waits for it, and calls it. */
int gw_pod_reach(gw_pod_job *job, sb_pod_service service, sb_pod_status *pod, sb_sealed *out);
int gw_pod_launch(gw_pod_job *job);
int gw_pod_attach(gw_pod_job *job);
int gw_pod_remove(gw_pod_job *job);
int gw_pod_describe(gw_pod_job *job);

/* records.c */
struct gw_records *gw_cluster_open_records(gw_cluster *cluster, sb_error *error);
