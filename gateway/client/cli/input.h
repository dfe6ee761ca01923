/* The files that verbs read whole. */
#pragma once

#include "gateway/base/error.h"
#include "kernelproto/buffer.h"

/* `path` may be "-". Stops soon after `most` bytes, so the caller can tell that there were more. */
bool gw_input_read(const char *path, size_t most, kp_buffer *out, gw_error *error);
/* The number of the line that holds this byte, from one. */
size_t gw_input_line_at(kp_span text, size_t offset);
