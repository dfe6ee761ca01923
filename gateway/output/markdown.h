/* Markdown, which a frontend turns into trusted HTML with a parser that is not ours. */
#pragma once

#include "gateway/output/budget.h"
#include "kernelproto/buffer.h"

#define GW_MARKDOWN_MAX_RENDERED_BYTES ((size_t)64 << 10)

/* True only if no reading of the text gives active HTML. */
bool gw_markdown_is_inert(kp_span text, gw_budget *budget);
/* Appends the text as HTML, which may be active. What is too long, or does not fit the budget,
 * is shown as source. */
void gw_markdown_render(kp_span text, gw_budget *budget, kp_buffer *out);

/* Frontends take formulas out of Markdown and of a widget's description, and put them back into the
 * finished HTML with their quotes unescaped. So a formula with a quote can end an attribute. */
bool gw_math_may_hold_quote(kp_span text);
