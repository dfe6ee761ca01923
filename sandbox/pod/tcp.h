/* TCP inside a cluster, for threads that may wait. Sockets do not block, and a peer that vanishes
 * from a quiet connection is noticed within SB_TCP_SILENCE_S. Failures are a negative errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SB_TCP_SILENCE_S 60

/* Addresses are numeric. NULL listens on all of them. */
int sb_tcp_listen(const char *address, uint16_t port);
int sb_tcp_accept(int listener);
int sb_tcp_connect(const char *address, uint16_t port, int limit_ms);
/* The connection fails once the peer has answered no probe, or taken no byte that waits for it, for
 * that long. It is for peers that always read. At least 2. */
void sb_tcp_limit_silence(int fd, int limit_s);

/* A deadline is a time of this clock. */
int64_t sb_now_ms(void);
/* These move all the bytes. The end of the stream is -ECONNRESET. */
int sb_tcp_send(int fd, const void *data, size_t size, int64_t deadline_ms);
int sb_tcp_receive(int fd, void *data, size_t size, int64_t deadline_ms);
