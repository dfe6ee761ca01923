/* What HTML and SVG may hold and still be inert. Names match in any case. */
#pragma once

#include "kernelproto/span.h"

bool gw_allows_element(kp_span name);
/* `value` has its character references decoded. */
bool gw_allows_attribute(kp_span element, const char *name, const char *value);
/* A relative URL, or one whose scheme cannot run script as the page. */
bool gw_allows_url(kp_span url);
/* TeX without the commands that put a link or a data-* attribute on a formula. */
bool gw_allows_tex(kp_span text);
/* CSS that loads nothing. Loading would let its selectors report on the rest of the page. */
bool gw_allows_css(const char *css);
