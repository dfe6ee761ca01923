/* The gateway's end of a sandbox's stream (see stream.h), on plain bytes. Nothing that arrives is
 * trusted: a frame out of bounds or out of turn breaks the link.
 *
 * Handlers run inside sb_link_receive. They may open, write and close channels, but not destroy the
 * link. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "sandbox/stream.h"

/* Bytes that may wait, for all channels together, for the sandbox to take them. */
#define SB_LINK_MAX_QUEUED ((size_t)160 << 20)

typedef struct sb_link sb_link;
typedef struct sb_channel sb_channel;

/* Each member may be NULL. */
typedef struct {
    void (*data)(void *context, const char *data, size_t size, bool is_stderr);
    /* All that was written has gone into the stream. */
    void (*drained)(void *context);
    /* The channel is gone. `result` is -EPIPE when the link itself ends. */
    void (*closed)(void *context, int result, const char *text, size_t size);
} sb_channel_handlers;

typedef struct {
    void (*welcomed)(void *context);
    void (*kernel_exited)(void *context, int wait_status, const char *output, size_t size);
    /* The sandbox connected to its proxy port: take the channel with sb_channel_bind or close it.
     */
    void (*accepted)(void *context, sb_channel *channel);
    /* There are bytes for sb_link_output. Write them later: this must not call the link. */
    void (*writable)(void *context);
} sb_link_handlers;

/* Its output begins with the greeting. Channels can be opened at once. NULL without memory. */
sb_link *sb_link_new(const sb_link_handlers *handlers, void *context);
/* Tells every open channel that it is closed. */
void sb_link_destroy(sb_link **link_p);
/* The SB_NONCE_BYTES of its greeting. */
const char *sb_link_nonce(const sb_link *link);

/* Zero, or -EPROTO or -ENOMEM, both final. */
int sb_link_receive(sb_link *link, const char *data, size_t size);
/* The bytes to write to the sandbox next; sb_link_sent says how many were written. */
size_t sb_link_output(const sb_link *link, const char **data);
void sb_link_sent(sb_link *link, size_t size);

/* `arguments` are words that each end in NUL. NULL when the link is full or broken. */
sb_channel *sb_channel_open(sb_link *link, sb_service service, const char *arguments, size_t size,
                            const sb_channel_handlers *handlers, void *context);
/* A channel for SB_SERVICE_RESUME to name. NULL as above. */
sb_channel *sb_channel_reserve(sb_link *link, const sb_channel_handlers *handlers, void *context);
uint32_t sb_channel_id(const sb_channel *channel);
void sb_channel_bind(sb_channel *channel, const sb_channel_handlers *handlers, void *context);
/* Queues all the data, or none of it with -ENOBUFS. */
int sb_channel_write(sb_channel *channel, const void *data, size_t size);
size_t sb_channel_queued(const sb_channel *channel);
/* After the queued data, a command gets end of file, and a socket is closed. */
void sb_channel_end(sb_channel *channel);
void sb_channel_signal(sb_channel *channel, int signal_number);
/* The init need no longer keep the first `count` bytes of the connection. */
void sb_channel_acknowledge(sb_channel *channel, uint64_t count);
/* While held, at most SB_WINDOW_BYTES more arrive. */
void sb_channel_hold(sb_channel *channel, bool held);
/* Drops what is queued, kills a command, and calls no handler again. */
void sb_channel_close(sb_channel **channel_p);
