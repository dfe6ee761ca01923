/* The sandboxed <iframe> that holds active markup. Its scripts run with an origin of their own, so
 * they reach neither the frontend's page nor its server's cookies. */
#pragma once

#include "kernelproto/buffer.h"

#define GW_FRAME_MAX_BYTES ((size_t)60 << 20)
#define GW_FRAME_HEIGHT_PX 450
/* What each frame's document begins with. */
#define GW_FRAME_STYLE "<style>html,body{height:100%;margin:0;font:14px sans-serif}</style><body>"

typedef struct {
    kp_span prelude, markup; /* Shown one after the other. */
    unsigned height_px;
    const char *name; /* NULL, or text of our own by which another frame finds this one. */
} gw_frame;

/* A frame could fit its content only through a script in the page. So it takes the first height
 * that the start of the markup states, and the user can drag its corner. */
unsigned gw_frame_height(kp_span markup, unsigned fallback_px);
/* Appends a frame as a JSON string. One that would pass GW_FRAME_MAX_BYTES is a note instead. */
void gw_frame_write(const gw_frame *frame, kp_buffer *out);
/* The same, for markup alone. */
void gw_frame_write_markup(kp_span markup, kp_buffer *out);
/* Whether the HTML is exactly one frame without a name. Frontends send outputs back to the kernel
 * as the state of an Output widget, and they must not gain another frame each time. */
bool gw_frame_is(kp_span html);

/* Appends text as it may stand between the double quotes of an attribute. */
void gw_attribute_write(kp_span text, kp_buffer *out);
