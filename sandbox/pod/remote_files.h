/* The calls of files.h over a sealed connection to a pod. */
#pragma once

#include "sandbox/files.h"
#include "sandbox/pod/sealed.h"

/* The gateway's side. Whatever the pod answers, what comes out is in the range that a workspace on
 * this machine could give. -ENOTCONN if the connection is of no more use. */
ssize_t sb_remote_files_perform(sb_sealed *pod, const sb_files_call *call);
/* The pod's side, until the connection ends. */
void sb_remote_files_serve(sb_sealed *gateway, int root);

/* Reads the `size` bytes that describe files, in the order of their names. At most `limit` of them.
 * Zero, -ENOMEM or -ENOTCONN. */
int sb_remote_files_parse(const char *bytes, size_t size, size_t limit, sb_listing *out);
