/* Gathers the messages of one execution into its result, in bounded memory. */
#pragma once

#include "kernelproto/serial.h"

typedef struct {
    size_t stream_bytes; /* Kept of stdout, and again of stderr: the head and the tail. */
    size_t output_bytes; /* Of all other outputs together. The result and the error always fit. */
    size_t outputs;      /* Entries in `outputs`: the first and the last are kept. */
} kp_collector_limits;

typedef struct kp_collector kp_collector;

kp_collector *kp_collector_new(const kp_collector_limits *limits);
void kp_collector_destroy(kp_collector **collector_p);
/* Appends all that it holds. A collector that is loaded from that goes on as this one would. */
void kp_collector_save(const kp_collector *collector, kp_buffer *out);
/* NULL on failure. */
kp_collector *kp_collector_load(const kp_collector_limits *limits, kp_serial *in);

/* Takes a shell or iopub message whose parent is the execution. Content of the wrong shape is
 * ignored. Whatever does not fit, or finds no memory, is marked as truncation: an output that is
 * too large keeps the two ends of its text/plain, and an error those of its texts. An
 * update_display_data may come from any execution, also after this one is done. */
void kp_collector_add(kp_collector *collector, const kp_message *message);
/* Records that a message was lost on its way, with a note in stderr. */
void kp_collector_mark_loss(kp_collector *collector, const char *note);
/* Replaces the error with one that the kernel did not report. `outputs` is left as it is.
 * Later messages do not change this error. */
void kp_collector_set_error(kp_collector *collector, const char *ename, const char *evalue);

typedef struct {
    bool busy, idle, replied; /* Which of these have arrived. Done means replied and idle. */
    bool aborted;             /* The kernel skipped the request. */
    bool failed;              /* There is an error. Once the reply is here, it decides. */
    bool truncated;
    int64_t execution_count; /* -1 while unknown. */
} kp_progress;

kp_progress kp_collector_progress(const kp_collector *collector);
/* Bytes held. */
size_t kp_collector_size(const kp_collector *collector);

typedef enum { KP_STDOUT, KP_STDERR, KP_RESULT, KP_ENAME, KP_EVALUE, KP_TRACEBACK } kp_field;

/* Appends a field as plain text. The result is the last value's text/plain, and the traceback is
 * one string without colour codes. False if there is no such result or error. */
bool kp_collector_write_text(const kp_collector *collector, kp_field field, kp_buffer *out);
/* Appends an array of nbformat 4 outputs: neighbouring streams of one name joined, clear_output
 * and display updates applied, `transient` removed. Clearing leaves stdout and stderr whole. */
void kp_collector_write_outputs(const kp_collector *collector, kp_buffer *out);
/* Calls `visit` in order for each of those outputs that carries a display_id, with its index in the
 * array. The id is a JSON value, and equal ids are spelled alike. */
void kp_collector_list_displays(const kp_collector *collector,
                                void (*visit)(void *context, size_t index, kp_span display_id),
                                void *context);
/* Appends an object with ename, evalue and that traceback, or null. */
void kp_collector_write_error(const kp_collector *collector, kp_buffer *out);
/* Appends the members stdout, stderr, result, outputs, error, execution_count and truncated,
 * without braces, on one line. */
void kp_collector_write_members(const kp_collector *collector, kp_buffer *out);

/* Appends an iopub message as a one-line event for streaming callers:
 *   {"type":"stdout"|"stderr","text"}
 *   {"type":"display_data"|"update_display_data","data","metadata","display_id"?}
 *   {"type":"execute_result","data","metadata","execution_count"}
 *   {"type":"error","ename","evalue","traceback"}   {"type":"clear_output","wait"}
 * False, with nothing written, for any other message. */
bool kp_event_write(const kp_message *message, kp_buffer *out);
