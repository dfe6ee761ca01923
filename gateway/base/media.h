/* Pictures and MIME bundles, as kernels and clients send them. All of it is safe on any bytes. */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

/* Appends the decoded bytes. White space is skipped. False, with nothing added, for bad input. */
bool gw_base64_read(kp_span text, kp_buffer *out);
void gw_base64_write(kp_span bytes, kp_buffer *out);
/* Appends text for a URL: all but unreserved characters and those in `kept` is percent-encoded. */
void gw_percent_write(const char *text, const char *kept, kp_buffer *out);

/* The MIME type of a PNG, JPEG, GIF or WebP file by its first bytes, or NULL. */
const char *gw_image_type(kp_span bytes);
/* In pixels, by the header of such a file. Zero for any other. */
uint32_t gw_image_longest_side(kp_span bytes);

typedef struct {
    const char *type, *extension;
    bool is_text; /* Others are base64 in a bundle. */
} gw_picture_format;

/* Appends the file of the best picture in an output's `data`, pixels first. NULL if it has none. */
const gw_picture_format *gw_bundle_read_picture(kp_span data, kp_buffer *out);
/* Appends its text/plain, or its markup where that only names a display object, and a newline. */
void gw_bundle_write_text(kp_span data, kp_buffer *out);
