/* Text of any length in bounded memory: the head and the tail are kept. */
#pragma once

#include "kernelproto/buffer.h"

typedef struct kp_clip kp_clip;

/* Keeps at most `limit` bytes, half of them from each end. NULL without memory. */
kp_clip *kp_clip_new(size_t limit);
void kp_clip_destroy(kp_clip **clip_p);
void kp_clip_add(kp_clip *clip, kp_span text);
bool kp_clip_truncated(const kp_clip *clip);
/* Appends the kept text, cut on character boundaries, with a line that counts what is left out. */
void kp_clip_write(const kp_clip *clip, kp_buffer *out);
