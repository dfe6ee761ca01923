/* What an iopub message adds to a cell's outputs. Private to this library. */
#pragma once

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

#define KP_MAX_DISPLAY_ID_BYTES 1024

typedef enum {
    KP_OUTPUT_STDOUT,
    KP_OUTPUT_STDERR,
    KP_OUTPUT_DISPLAY,
    KP_OUTPUT_RESULT,
    KP_OUTPUT_ERROR,
    KP_OUTPUT_UPDATE,
    KP_OUTPUT_CLEAR,
} kp_output_kind;

#define KP_STREAMS 2 /* The first two kinds. */

/* The spans are strict JSON of the right type, borrowed from the message. */
typedef struct {
    kp_output_kind kind;
    kp_span text;                     /* Of a stream. */
    kp_span data, metadata;           /* Of a display, a result or an update. */
    kp_span display_id;               /* Of the same: a string, a number, or empty. */
    int64_t execution_count;          /* Of a result; -1 if it has none. */
    kp_span ename, evalue, traceback; /* Of an error. */
    bool wait;                        /* Of a clearing. */
} kp_output;

/* "stdout", "stderr", or else the type of the message. */
const char *kp_output_name(kp_output_kind kind);
/* False for any other message, and for content of the wrong shape. */
bool kp_output_parse(const kp_message *message, kp_output *out);
/* The same for the content of an error or of a failed reply. */
bool kp_output_parse_error(kp_span content, kp_output *out);
/* A count that is not negative, or -1. */
int64_t kp_output_read_count(kp_span value);
/* Appends the member execution_count after a comma. */
void kp_output_write_count(int64_t count, kp_buffer *out);

/* The body of an output is an object on one line: data and metadata, or ename, evalue and
 * traceback. If it would pass `room`, it is cut down to about `cut_bytes` and the result is false.
 * Check the status of `out` too. */
bool kp_output_write_body(const kp_output *output, size_t room, size_t cut_bytes, kp_buffer *out);
/* Appends the members ename, evalue and traceback, the last as one string without colour codes. */
void kp_output_write_error(const kp_output *error, kp_buffer *out);
/* Appends that traceback as plain text. */
void kp_output_write_traceback(const kp_output *error, kp_buffer *out);
