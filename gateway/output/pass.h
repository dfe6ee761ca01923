/* The parts of the filter, and what they share while they work on one message. */
#pragma once

#include "gateway/output/budget.h"
#include "gateway/output/edit.h"
#include "gateway/output/filter.h"

/* U+2060, which has no width. After a "<" it keeps a tag from opening, and text looks the same. */
#define GW_MARK "\u2060"

typedef struct {
    gw_edit edit; /* Of the content. */
    gw_budget budget;
    gw_output_hints *hints;
} gw_pass;

/* bundle.c */
void gw_filter_bundle(gw_pass *pass, kp_span bundle);
/* For an object whose `data` is a bundle. */
void gw_filter_output(gw_pass *pass, kp_span output);
/* For an array or an object of those. A member that is no object is removed. */
void gw_filter_outputs(gw_pass *pass, kp_span outputs);

/* widgets.c: for a comm's message. `buffers` is a copy of its list, and may be changed. */
void gw_filter_comm(gw_pass *pass, const kp_message *message, kp_span *buffers);
