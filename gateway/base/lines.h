/* JSON for streams that have one value on each line. */
#pragma once

#include "kernelproto/buffer.h"

/* Appends one line of JSON with U+0085, U+2028 and U+2029 escaped. Some readers, such as Python's
 * splitlines, end a line at each. All their other line ends are control characters, which JSON
 * escapes anyway. */
void gw_lines_escape(kp_buffer *out, kp_span json);
