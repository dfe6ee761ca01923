#pragma once

#include "kernelproto/buffer.h"

bool kp_text_is_utf8(kp_span text);
/* How many bytes at the front are UTF-8. */
size_t kp_text_valid_size(kp_span text);
/* Appends `text` with each ill-formed sequence replaced by U+FFFD. */
void kp_text_repair(kp_buffer *out, kp_span text);
/* The longest start, or end, of at most `size` bytes that splits no character. */
kp_span kp_text_head(kp_span text, size_t size);
kp_span kp_text_tail(kp_span text, size_t size);
/* How many bytes (0 to 3) at the end begin a character that the next chunk may complete. */
size_t kp_text_unfinished(kp_span text);
/* Appends `text` without its terminal escape sequences. */
void kp_text_strip_escapes(kp_buffer *out, kp_span text);
