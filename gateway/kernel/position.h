/* How far the conversation with a kernel has come, in bytes on each of its sockets. With it, a
 * later gateway goes on at the same byte (SB_SERVICE_RESUME in sandbox/stream.h). */
#pragma once

#include "kernelproto/serial.h"
#include "sandbox/stream.h"

/* The heartbeat is of no use: the init reports the kernel's end. */
#define GW_KERNEL_SOCKETS KP_HEARTBEAT

typedef struct {
    uint64_t received; /* Up to the end of the last whole message. */
    uint64_t sent;
    kp_buffer unconfirmed; /* The last of the bytes sent, which the init may not have. */
    uint64_t saved_received, saved_sent;
} gw_socket_position;

typedef struct {
    char nonce[SB_NONCE_BYTES]; /* Of the greeting after which the sockets were connected. */
    gw_socket_position sockets[GW_KERNEL_SOCKETS];
    bool saved;
} gw_position;

/* A copy of `from`, or a position at the start if that is NULL. */
gw_position *gw_position_new(const gw_position *from);
void gw_position_destroy(gw_position **position_p);

/* Whether it differs from what was last saved. */
bool gw_position_has_changed(const gw_position *position);
/* Appends the change since the last call, or all of it for a position that is not `saved`. */
void gw_position_save(gw_position *position, kp_buffer *out);
/* Applies what one call of gw_position_save wrote. */
void gw_position_load(gw_position *position, kp_serial *in);
