/* A page ends at a key and not at a count, so a caller that deletes what it lists misses nothing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/doors/e2b/e2b.h"

#define DEFAULT_PAGE 100
#define MAX_PAGE 1000

typedef struct {
    char key[KP_DATE_SIZE + KP_UUID_SIZE];
    void *item;
} entry;

void gw_e2b_page_add(kp_buffer *entries, const char *created_at, const char *id, void *item)
{
    entry added = {.item = item};
    snprintf(added.key, sizeof added.key, "%s%s", created_at, id);
    kp_buffer_add(entries, (kp_span){(const char *)&added, sizeof added});
}

static int by_key(const void *one, const void *other)
{
    return strcmp(((const entry *)one)->key, ((const entry *)other)->key);
}

void gw_e2b_page_answer(gw_request *request, kp_buffer *entries,
                        void (*write)(void *item, kp_buffer *out))
{
    gw_error error;
    int64_t room = DEFAULT_PAGE;
    if (!gw_request_query_integer(request, "limit", 1, MAX_PAGE, &room, &error)) {
        gw_answer_error(request, &error);
        return;
    }
    entry *all = (entry *)entries->data;
    size_t count = entries->size / sizeof *all;
    if (count)
        qsort(all, count, sizeof *all, by_key);
    bool oldest_first = kp_span_is(kp_span_of(gw_request_query(request, "order")), "asc");
    const char *after = gw_request_query(request, "nextToken"), *last = NULL;
    kp_buffer_auto body = {.status = entries->status};
    kp_buffer_add_text(&body, "[");
    for (size_t i = 0; i < count; i++) {
        const entry *each = &all[oldest_first ? i : count - 1 - i];
        if (after && *after &&
            (oldest_first ? strcmp(each->key, after) <= 0 : strcmp(each->key, after) >= 0))
            continue;
        if (room-- == 0) {
            gw_request_add_header(request, "X-Next-Token", last);
            break;
        }
        kp_buffer_add_text(&body, last ? "," : "");
        write(each->item, &body);
        last = each->key;
    }
    kp_buffer_add_text(&body, "]");
    gw_answer_json(request, 200, &body);
}
