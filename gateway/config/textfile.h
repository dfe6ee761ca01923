/* Text files as editors save them. The message of a failure goes on from the file's name. */
#pragma once

#include "gateway/base/error.h"
#include "kernelproto/buffer.h"

/* Appends the text without its byte order mark, with UTF-16 made UTF-8 and every line ending made
 * a line feed. NUL is refused. */
bool gw_config_decode(kp_span bytes, kp_buffer *out, gw_error *error);
/* Reads to the end and decodes. A file larger than `out->limit` is refused. */
bool gw_config_read_text(int fd, kp_buffer *out, gw_error *error);
