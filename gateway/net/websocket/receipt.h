/* A file that tells which numbered messages were written to a socket, even if the process is killed
 * in the middle of a write. A note made before the write could lose a message, and one made after
 * it could repeat one. So the file is mapped, and sendmmsg itself stores the count of bytes in it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

typedef struct gw_receipt gw_receipt;

/* The number of the last message that was written whole. Zero if there is no such file. */
uint64_t gw_receipt_read(const char *path);
/* The file is opened at the first write, and not while there is no socket. */
gw_receipt *gw_receipt_new(const char *path, uint64_t delivered);
void gw_receipt_destroy(gw_receipt **receipt_p);
void gw_receipt_remove(const gw_receipt *receipt);

bool gw_receipt_has_room(const gw_receipt *receipt);
/* All messages up to `number` are written once the stream has reached `end`. */
void gw_receipt_expect(gw_receipt *receipt, uint64_t number, uint64_t end);
/* As sendmsg, for a stream that has reached `position`. If the file cannot be written, the bytes
 * are sent all the same, and a later process may repeat them. */
ssize_t gw_receipt_send(gw_receipt *receipt, int fd, const struct msghdr *parts, uint64_t position);
/* For the end of a socket: the peer has the messages up to `delivered`, and no later one. */
void gw_receipt_reset(gw_receipt *receipt, uint64_t delivered);
