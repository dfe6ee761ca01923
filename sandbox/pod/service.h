/* What the gateway can ask of a pod, on a sealed connection. A pod holds one workspace and at most
 * one sandbox, which is an init and all that it starts. Pods outlive gateways: add services, and
 * never change one. Numbers are little-endian. */
#pragma once

#include "sandbox/launcher/request.h"

#define SB_POD_PORT 7471
#define SB_POD_PROGRAM "/.cellgate/pod"
/* The pod's sb_lock, in hex. */
#define SB_POD_LOCK_VARIABLE "CELLGATE_POD_LOCK"
/* The kubelet mounts a file of the node's here, which anyone may write and no limit counts. */
#define SB_POD_LAST_WORDS "/dev/termination-log"
#define SB_POD_MAX_MANIFEST_BYTES (512 << 10)

/* The answer is an int32_t, which is negative errno for a failure. */
typedef enum {
    SB_POD_START = 1, /* Ends any sandbox, and starts this one. Its stream is then relayed. */
    SB_POD_ATTACH,    /* The stream, taken from whoever had it. -ESRCH if it does not run. */
    SB_POD_STOP,      /* Ends this sandbox, if it runs. */
    SB_POD_FILES,     /* The calls of remote_files.h follow. */
    SB_POD_DESCRIBE,  /* That many bytes follow: JSON with the image's `env` and `kernels`. */
} sb_pod_service;

typedef struct {
    uint32_t service;
    uint32_t memory_mb; /* START: sizes /tmp and /dev/shm. */
    char sandbox[SB_ID_SIZE + 3];
} sb_pod_request;
