#pragma once

#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"

static inline void require_equal(kp_span left, kp_span right)
{
    assert(left.size == right.size && (!left.size || !memcmp(left.data, right.data, left.size)));
}

static inline void require_strict(kp_span json)
{
    bool strict = false;
    assert(kp_json_check(json, &strict) == KP_OK && strict);
}

static inline void require_same_message(const kp_message *left, const kp_message *right)
{
    const kp_parts *a = &left->parts, *b = &right->parts;
    assert(left->channel == right->channel && a->buffer_count == b->buffer_count);
    const kp_span pairs[][2] = {{a->header, b->header},
                                {a->parent, b->parent},
                                {a->metadata, b->metadata},
                                {a->content, b->content}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        require_strict(pairs[i][0]);
        require_equal(pairs[i][0], pairs[i][1]);
    }
    for (size_t i = 0; i < a->buffer_count; i++)
        require_equal(a->buffers[i], b->buffers[i]);
}

/* Takes what stands before the next `separator`, and that. */
static inline kp_span take_until(kp_span *rest, char separator)
{
    const char *end = memchr(rest->data, separator, rest->size);
    kp_span taken = kp_span_slice(*rest, 0, end ? (size_t)(end - rest->data) : rest->size);
    *rest = kp_span_slice(*rest, taken.size + 1, rest->size);
    return taken;
}
