/* Takes the input as a request's target, and as each header that the listener parses. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/syntax.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A decoded NUL would shift every later name into the place of a value. */
static size_t count_pairs(const kp_buffer *pairs)
{
    size_t cursor = 0, count = 0;
    for (const char *name, *value; gw_pairs_next(pairs, &cursor, &name, &value);)
        count++;
    assert(cursor == pairs->size);
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gw_text_auto *text = gw_must(strndup((const char *)data, size));
    kp_buffer_auto path = {0};
    kp_buffer_auto query = {0};
    kp_buffer_auto params = {0};
    bool valid = gw_target_split(text, &path, &query);
    assert(count_pairs(&query) == 0 || valid);
    if (gw_pattern_match("/s/{id}/f/{path...}", kp_buffer_span(&path).data, &params))
        assert(count_pairs(&params) == 2 && *gw_pairs_get(&params, "id", strcmp));
    if (gw_pattern_match("/s/{id}", kp_buffer_span(&path).data, &params))
        assert(count_pairs(&params) == 1);

    assert(!gw_list_has(text, KP_SPAN("close")) || strcasestr(text, "close"));
    const char *token = gw_authorization_token(text);
    assert(!token || (*token && token > text));
    kp_span name = gw_host_name(text);
    assert(name.data + name.size <= text + strlen(text));
    assert(!gw_host_is_fixed(name) || name.size);
    return 0;
}
