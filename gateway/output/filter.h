/* Keeps a kernel's messages from running script in a frontend's page. docs/frontends.md says what
 * is changed. What a message may hold depends on that message alone, so one can be filtered again,
 * or by another gateway. */
#pragma once

#include <jansson.h>

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

#define GW_OUTPUT_MAX_HTML_WIDGETS 16384
#define GW_OUTPUT_MAX_LIBRARY_BYTES ((size_t)8 << 20)
/* A small message can cost much time, to parse or to copy a library into. Over time a session gets
 * one part in GW_OUTPUT_TIME_SHARE of the loop for that. While it is further ahead than this, its
 * markup goes in frames unparsed, and its figures are notes. */
#define GW_OUTPUT_MAX_DEBT_NS 1500000000
#define GW_OUTPUT_TIME_SHARE 4

/* What a session's earlier messages tell about how to show later ones. Without it those are just as
 * safe, but may not draw. Start with {0}. */
typedef struct {
    json_t *html_widgets;                /* Its keys are comm ids. */
    kp_buffer plotly, bokeh, bokeh_root; /* See libraries.h. */
    int64_t debt_ns, paid_us;
} gw_output_hints;

void gw_output_hints_release(gw_output_hints *hints);

/* A kernel's message as frontends may get it: a new reference, to the same message if it is inert.
 * The header never changes. `now_us` is of a monotonic clock. */
kp_message *gw_output_filter(kp_message *message, gw_output_hints *hints, int64_t now_us);
/* A frontend's message as the kernel should get it, likewise. Text that a widget sends back loses
 * the marks that the filter put into it. */
kp_message *gw_output_unmark(kp_message *message);
