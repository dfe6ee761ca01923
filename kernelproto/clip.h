/* Text of any length in bounded memory: the head and the tail are kept. */
#pragma once

#include <stdint.h>

#include "kernelproto/serial.h"

typedef struct kp_clip kp_clip;

/* Keeps at most `limit` bytes, half of them from each end. NULL without memory. */
kp_clip *kp_clip_new(size_t limit);
void kp_clip_destroy(kp_clip **clip_p);
void kp_clip_add(kp_clip *clip, kp_span text);
bool kp_clip_truncated(const kp_clip *clip);
/* Appends the kept text, cut on character boundaries, with a line that counts what is left out. */
void kp_clip_write(const kp_clip *clip, kp_buffer *out);

/* The line that stands for what is left out. It takes a count of bytes as an unsigned long long. */
#define KP_CLIP_NOTE "[... %llu bytes omitted ...]"

/* Bytes added, kept or not. */
uint64_t kp_clip_total(const kp_clip *clip);
/* Bytes held. */
size_t kp_clip_size(const kp_clip *clip);
/* As kp_clip_write, for the text that was added while the total went from `start` to `end`. */
void kp_clip_write_range(const kp_clip *clip, uint64_t start, uint64_t end, kp_buffer *out);

/* `clip` may be NULL, and is then loaded as NULL. A loaded one has the limit that it had. */
void kp_clip_save(const kp_clip *clip, kp_buffer *out);
kp_clip *kp_clip_load(kp_serial *in);
