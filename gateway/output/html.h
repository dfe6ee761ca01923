/* Whether HTML or SVG can be put into a frontend's page as it is. */
#pragma once

#include "gateway/output/budget.h"
#include "kernelproto/span.h"

#define GW_HTML_MAX_DEPTH 128

/* True for one frame of gw_frame_write's, and for markup in which every start tag is on the
 * allow-list. Such markup is inert wherever it stands: as HTML or as XML, in any element, and
 * beside other inert markup. What is too deep, or does not fit the budget, is not inert. */
bool gw_html_is_inert(kp_span html, gw_budget *budget);
