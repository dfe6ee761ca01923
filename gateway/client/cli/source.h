/* The text of a script. */
#pragma once

#include "gateway/base/error.h"
#include "kernelproto/buffer.h"

/* Reads a file, or standard input for "-", and appends it as UTF-8. Its encoding is that of its
 * byte order mark, or else the one that it declares as Python allows (PEP 263), or else UTF-8. */
bool gw_source_read(const char *path, kp_buffer *out, gw_error *error);
