/* What is on its way to one client: the messages that libzmq has queued for it, as ZMTP. They are
 * copied in small pieces, so that all subscribers share the memory of a large one. */
#pragma once

#include <czmq.h>

#include "kernelproto/zmtp.h"

/* It starts zeroed. */
typedef struct {
    kp_buffer bytes; /* The next to be sent. */
    zframe_t *frame; /* The frame that is being copied, of which `copied` bytes are done. */
    size_t copied;
    bool in_message;
} gw_outbound;

void gw_outbound_release(gw_outbound *outbound);
/* Whether a small message or command may be added to `bytes` now. */
bool gw_outbound_has_room(const gw_outbound *outbound);
/* Writes to `fd` until that is full, which leaves `bytes` not empty, or until `queue` is empty.
 * `queue` is a libzmq socket, or NULL. The count of bytes written, or negative errno. */
ssize_t gw_outbound_send(gw_outbound *outbound, void *queue, int fd);
