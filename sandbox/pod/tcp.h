/* TCP inside a cluster, for threads that may wait. Sockets do not block, and a peer that vanishes
 * is noticed within a minute. Failures are a negative errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Addresses are numeric. NULL listens on all of them. */
int sb_tcp_listen(const char *address, uint16_t port);
int sb_tcp_connect(const char *address, uint16_t port, int limit_ms);

/* A deadline is a time of this clock. */
int64_t sb_now_ms(void);
/* These move all the bytes. The end of the stream is -ECONNRESET. */
int sb_tcp_send(int fd, const void *data, size_t size, int64_t deadline_ms);
int sb_tcp_receive(int fd, void *data, size_t size, int64_t deadline_ms);
