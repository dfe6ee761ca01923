/* The workspace of a pod, for one errand at a time. */
#pragma once

#include "sandbox/files.h"

typedef struct gw_cluster gw_cluster;
typedef struct gw_pod_files gw_pod_files;

/* Neither of these waits. Destroying it closes what is open in the pod. */
gw_pod_files *gw_pod_files_new(gw_cluster *cluster, const char *volume);
void gw_pod_files_destroy(gw_pod_files **files_p);
/* As sb_files_perform. -ENOTCONN if the pod does not answer, or not as it should. */
ssize_t gw_pod_files_perform(gw_pod_files *files, const sb_files_call *call);
