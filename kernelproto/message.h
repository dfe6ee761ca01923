/* One Jupyter message (protocol 5.3 and 5.4): immutable, counted and owned by one thread. */
#pragma once

#include <stdint.h>

#include "kernelproto/span.h"
#include "kernelproto/status.h"

#define KP_PROTOCOL_VERSION "5.4"
#define KP_MAX_HEADER_BYTES ((size_t)64 << 10)
#define KP_MAX_NAME_BYTES 255 /* msg_id, msg_type, session and subshell_id. */
#define KP_MAX_BUFFERS 1024
#define KP_UUID_SIZE 37
#define KP_DATE_SIZE 32

typedef enum { KP_SHELL, KP_IOPUB, KP_STDIN, KP_CONTROL, KP_HEARTBEAT, KP_CHANNELS } kp_channel;

/* "shell", "iopub", "stdin", "control" or "hb". */
const char *kp_channel_name(kp_channel channel);
bool kp_channel_parse(kp_span name, kp_channel *out);

typedef struct {
    kp_span header, parent, metadata, content;
    const kp_span *buffers;
    size_t buffer_count;
} kp_parts;

/* Fields of a header. Never NULL: a missing one is "". */
typedef struct {
    const char *id, *type, *session, *subshell;
} kp_names;

typedef struct {
    kp_channel channel;
    kp_parts parts; /* The four JSON parts are strict JSON objects. */
    kp_names self, parent;
    size_t size; /* Of all parts and buffers. */
    unsigned references;
} kp_message;

/* Copies the parts, repaired as kp_json_repair does. An empty or null parent, metadata or content
 * becomes {}. The header needs a msg_id and a msg_type without NUL. Its session and subshell_id are
 * strings, null or missing. In the parent, a field that breaks these rules reads as "". */
kp_status kp_message_new(kp_channel channel, const kp_parts *parts, kp_message **out);

/* What a message of our own is made from. Its header gets a fresh msg_id. */
typedef struct {
    kp_channel channel;
    const char *type, *session;
    int64_t unix_us;
    kp_span parent, metadata, content; /* Empty means {}. */
} kp_draft;

kp_status kp_message_compose(const kp_draft *draft, kp_message **out);

kp_message *kp_message_hold(kp_message *message);
void kp_message_release(kp_message **message_p);
#define kp_message_auto __attribute__((cleanup(kp_message_release))) kp_message

bool kp_message_is(const kp_message *message, const char *type);
/* Whether it is a status message with this execution_state. */
bool kp_message_is_status(const kp_message *message, const char *state);

/* Cuts the next piece, with at most `text_bytes` of text, off a stream message. Start with
 * `*cursor` zero; `*out` is NULL after the last piece. Each piece has a msg_id of its own.
 * Text is measured as it stands in the JSON, escapes included, but a piece has at least one
 * character. Metadata and buffers go with the first piece. Content that lacks a name or a text
 * gives KP_BAD_JSON. */
kp_status kp_message_split(const kp_message *stream, size_t text_bytes, size_t *cursor,
                           kp_message **out);

/* A random version 4 UUID. */
void kp_uuid_make(char out[KP_UUID_SIZE]);
/* As 2026-01-02T03:04:05.000006Z: UTC, with the fraction that Jupyter Server insists on. */
void kp_date_format(int64_t unix_us, char out[KP_DATE_SIZE]);
