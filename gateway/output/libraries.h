/* Plotting libraries that send their JavaScript once, and then figures that count on it. Frames
 * share nothing, so the JavaScript is kept in the hints, and put into each figure's frame. */
#pragma once

#include "gateway/output/filter.h"

/* Appends active HTML as a JSON string: a frame, or nothing if it only prepares for later ones. */
void gw_libraries_write_html(gw_output_hints *hints, kp_span markup, kp_buffer *out);
/* Appends, as a JSON string, the HTML that takes the place of Bokeh's scripts in a bundle. False,
 * with nothing appended, for any other bundle. */
bool gw_libraries_write_bokeh(gw_output_hints *hints, kp_span bundle, kp_buffer *out);
