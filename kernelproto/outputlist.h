/* The outputs of a cell as a notebook shows them, within limits. Private to this library.
 *
 * The list has a head, which takes outputs until half of a limit is reached and then stays, and a
 * tail, which loses its oldest outputs. The latest result and the latest error are never lost. */
#pragma once

#include "kernelproto/clip.h"
#include "kernelproto/collector.h"
#include "kernelproto/output.h"

typedef struct kp_output_list kp_output_list;

/* NULL without memory. */
kp_output_list *kp_output_list_new(const kp_collector_limits *limits);
void kp_output_list_destroy(kp_output_list **list_p);
/* Removes every output. Having been truncated is not forgotten. */
void kp_output_list_clear(kp_output_list *list);

/* Adds stream text, which lies from `start` to the present end of `clip`. The list borrows the
 * clip, and it must be the same one for this stream until the list is cleared. */
void kp_output_list_add_stream(kp_output_list *list, kp_output_kind kind, const kp_clip *clip,
                               uint64_t start);
/* Adds a display, a result or an error, and updates the outputs with the same display_id. */
void kp_output_list_add(kp_output_list *list, const kp_output *output);
/* Only updates. False if no output has that display_id. */
bool kp_output_list_update(kp_output_list *list, const kp_output *output);

bool kp_output_list_truncated(const kp_output_list *list);
/* Bytes held, without the clips. */
size_t kp_output_list_size(const kp_output_list *list);
void kp_output_list_write(const kp_output_list *list, kp_buffer *out);
void kp_output_list_displays(const kp_output_list *list,
                             void (*visit)(void *context, size_t index, kp_span display_id),
                             void *context);
/* The size to which an output is cut down, when it is too large for `output_bytes`. */
size_t kp_output_list_cut_bytes(size_t output_bytes);

void kp_output_list_save(const kp_output_list *list, kp_buffer *out);
/* Fills an empty list. `clips` are those that its streams lie in. */
void kp_output_list_load(kp_output_list *list, const kp_clip *const clips[KP_STREAMS],
                         kp_serial *in);
