/* One channel of the stream, joined to a socket or to a command's pipes. */
#pragma once

#include <sys/types.h>

#include "sandbox/init/retained.h"
#include "sandbox/init/wire.h"

typedef struct {
    bool used;
    uint32_t id; /* Zero once closed: what a command's children still write is then thrown away. */
    sb_service service;
    int sink;       /* Takes the gateway's data. -1 when there is none. */
    int sources[2]; /* A socket, or standard output and error. -1 when ended. */
    char address[108];
    bool connecting;
    pid_t pid;
    bool exited;
    int wait_status;
    size_t drain_bytes; /* What may still be read for a command that has exited. */
    uint32_t credit, owed;
    char *backlog;
    size_t backlog_size;
    bool input_ended;

    /* Of a connection. */
    bool detached; /* It has no channel and is not read, until it is resumed. */
    char nonce[2 * SB_NONCE_BYTES + 1];
    init_retained retained;
    uint64_t forwarded, received; /* Counts of bytes to and from the gateway. */
} init_channel;

void init_channel_begin(init_channel *channel, uint32_t id, sb_service service, int socket_fd);
/* Zero or negative errno. */
int init_channel_start_command(init_channel *channel, char **words, size_t count);
void init_channel_try_connect(init_channel *channel, init_wire *wire);

/* Takes data from the gateway; with none, only moves the backlog on. */
void init_channel_write(init_channel *channel, init_wire *wire, const char *data, size_t size);
bool init_channel_can_read(const init_channel *channel, const init_wire *wire);
/* Whether init_channel_settle has something to do. */
bool init_channel_is_due(const init_channel *channel, const init_wire *wire);
/* Forwards one read. False if there was nothing. */
bool init_channel_read(init_channel *channel, init_wire *wire, int source);
/* Sends what a resumed connection has to repeat. Closes a command that has exited, once its output
 * is forwarded. */
void init_channel_settle(init_channel *channel, init_wire *wire);
/* For a HELLO: a connection is detached, and any other channel is dropped. */
void init_channel_detach(init_channel *channel);
/* Whether a detached connection can go on after that many bytes. */
bool init_channel_can_resume(const init_channel *channel, uint64_t forwarded);
void init_channel_resume(init_channel *channel, init_wire *wire, uint32_t id, uint64_t forwarded);
/* Ends the channel without a word, and kills a command that still runs. */
void init_channel_drop(init_channel *channel);
