/* The Kubernetes runtime, as serve.c uses it. One replica holds a Lease and is the gateway; the
 * others pass their connections on to it. Its threads last as long as the process. */
#pragma once

#include "gateway/backend/privilege.h"
#include "gateway/base/error.h"
#include "gateway/base/gateway.h"
#include "gateway/net/http/server.h"

typedef struct gw_cluster gw_cluster;

/* Passes the listener's connections on until this replica holds the Lease. Then it sets the
 * gateway's cluster and records, and the split's host and launcher. False with no error if
 * `signals` became readable first. From then on, the process ends at once if it cannot renew the
 * Lease. */
bool gw_cluster_join(gw_gateway *gateway, gw_split *split, int signals, gw_error *error);
/* Begins to take the other replicas' connections. */
bool gw_cluster_serve(gw_cluster *cluster, gw_http *http, gw_error *error);
/* Ends that, and the waiting for pods. */
void gw_cluster_stop(gw_cluster *cluster);
/* Gives up the Lease, once nothing is being written, and ends the process. */
_Noreturn void gw_cluster_leave(gw_cluster *cluster, int status);
