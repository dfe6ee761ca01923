/* YAML parameters, as papermill reads them. */
#pragma once

#include "gateway/base/error.h"
#include "kernelproto/buffer.h"

/* Appends one document as JSON. Names and dates are text. A plain value that JSON lacks (NaN), or
 * that readers of YAML take differently (007, 12:30), is refused. The message of a failure starts
 * with "line N". */
bool gw_yaml_to_json(kp_span text, kp_buffer *out, gw_error *error);
