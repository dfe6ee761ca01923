/* The byte stream between the gateway and the init of one sandbox, shared by both ends.
 *
 * A frame is a header, a payload and one trailer byte. Zero bytes between frames are padding.
 * Either end may vanish in the middle of a frame (the gateway is killed, the sandbox is restored
 * from a snapshot), so the gateway starts with enough padding to finish any frame, which then lacks
 * its trailer and is dropped, and says HELLO. It skips all that arrives until the WELCOME that
 * repeats its nonce. HELLO ends every channel.
 *
 * The connection behind a CONNECT channel stays open through a HELLO. The init keeps what it has
 * read from it until that is acknowledged, so RESUME can join it to a new channel with no byte
 * lost or repeated. A new CONNECT to the same address closes it. An init of version 1 has no
 * RESUME.
 *
 * Stored snapshots hold old inits: add frames and services, and never change one. */
#pragma once

#include <stdint.h>

#define SB_STREAM_VERSION 2
#define SB_FRAME_MAX_PAYLOAD 32768
#define SB_FRAME_TRAILER 0xA5
#define SB_FRAME_OVERHEAD (sizeof(sb_frame) + 1)
#define SB_FRAME_MAX_BYTES (SB_FRAME_MAX_PAYLOAD + SB_FRAME_OVERHEAD)
#define SB_NONCE_BYTES 16
/* Bytes that may be under way on one channel in one direction. */
#define SB_WINDOW_BYTES (512 * 1024)
/* With more than this unacknowledged, a connection cannot be resumed until the next ACK. */
#define SB_MAX_RETAINED_BYTES (128 * 1024 * 1024)
#define SB_MAX_ARGUMENT_BYTES (1024 * 1024)
#define SB_MAX_CHANNELS 192
/* Set in the ids of channels that the init opens. No id is used twice after a HELLO. */
#define SB_CHANNEL_FROM_INIT 0x80000000U
#define SB_PROXY_PORT 3128

#define SB_GUEST_ID 1000
#define SB_GUEST_ASSETS "/.cellgate"
#define SB_GUEST_WORKSPACE "/workspace"
#define SB_GUEST_RUNTIME "/tmp/.cellgate"
#define SB_GUEST_CONNECTION_FILE SB_GUEST_RUNTIME "/connection.json"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "numbers on the stream are little-endian");

typedef struct {
    uint8_t type;   /* An sb_frame_type. */
    uint8_t detail; /* OPEN: the service. DATA: 1 for standard error. SIGNAL: the signal. */
    uint16_t size;
    uint32_t channel; /* HELLO and WELCOME: the version. */
} sb_frame;

typedef enum {
    SB_FRAME_HELLO = 1,   /* The nonce. */
    SB_FRAME_WELCOME,     /* The nonce again. */
    SB_FRAME_ARGUMENTS,   /* Part of the next OPEN's arguments, each of which ends in NUL. */
    SB_FRAME_OPEN,        /* The rest of them. */
    SB_FRAME_DATA,        /* Uses up the window. */
    SB_FRAME_CREDIT,      /* A uint32_t to add to the window. */
    SB_FRAME_END,         /* No more data in this direction. */
    SB_FRAME_SIGNAL,      /* For a command's process group. */
    SB_FRAME_CLOSE,       /* From the init: an int32_t (negative errno or a result), then text. */
    SB_FRAME_KERNEL_EXIT, /* An int32_t wait status, then the last of the kernel's output. */
    SB_FRAME_ACK,         /* A uint64_t: the init may forget so many of a connection's bytes. */
} sb_frame_type;

/* What an OPEN asks for, with its arguments. All but the first three are answered by CLOSE alone.
 * A program is given as: folder, argument count, arguments, environment. */
typedef enum {
    SB_SERVICE_CONNECT = 1, /* A Unix socket's path or a loopback port. Tries until it is there. */
    SB_SERVICE_COMMAND,     /* "stdin" or "", a program. The result is its wait status. */
    SB_SERVICE_EGRESS,      /* Opened by the init for each connection to the proxy port. */
    SB_SERVICE_KERNEL,      /* The connection file's text, a program. */
    SB_SERVICE_INTERRUPT,   /* SIGINT to the kernel's process group. */
    SB_SERVICE_LIMIT,       /* The most processes and threads. It can only fall. */
    SB_SERVICE_QUIESCE,     /* Stops every process, or names a file that no snapshot can hold. */
    SB_SERVICE_CONTINUE,    /* Undoes that, as HELLO does. */
    SB_SERVICE_CENSUS,      /* The result counts other processes; the text is CPU ticks used. */
    /* The nonce, in hex, of the HELLO after which the connections were made. Then for each: its
     * address, a new channel id, and the count of its bytes that the gateway has. All are resumed,
     * or none. The text has, for each, the count of bytes that the init got, and a space. Their
     * windows towards the init start closed. */
    SB_SERVICE_RESUME,
} sb_service;
