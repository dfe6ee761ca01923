/* How requests and answers travel. A request is one packet that carries a stream socket of its own.
 * The answer comes on that socket: a byte that says which descriptors come with it, and then a JSON
 * object up to the end. A failure is {"errno", "message"}. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "sandbox/launcher/request.h"

typedef struct {
    json_t *body;
    int fds[SB_FDS]; /* -1 for none. */
} sb_answer;

#define SB_ANSWER_EMPTY ((sb_answer){.fds = {-1, -1, -1, -1, -1}})

/* Closes what was not taken. */
void sb_answer_release(sb_answer *answer);
/* Blocks. Nobody is left to tell of a failure. */
void sb_answer_send(int socket, const sb_answer *answer);
/* Takes the first byte and the descriptors. Zero, or negative errno: -EPIPE at the end. */
int sb_answer_receive_fds(int socket, sb_answer *answer);

/* The socket for the answer, which does not block, or negative errno. */
int sb_request_send(int launcher, const sb_request *request);
/* Like recv. `answer_socket` is set to the one descriptor that came along, or to -1. */
ssize_t sb_request_receive(int gateway, void *bytes, size_t size, int *answer_socket);
