/* Frontends take the formulas out of Markdown before they parse it, because Markdown would eat
 * their backslashes and stars. These do the same around our parser. */
#pragma once

#include "kernelproto/buffer.h"

/* Spells the punctuation of each formula in letters and digits. Only within a budget's job, which
 * owns the result. */
kp_span gw_formulas_hide(kp_span markdown);
/* Appends the HTML that was made from that, with the punctuation back as text. */
void gw_formulas_restore(const char *html, kp_buffer *out);
