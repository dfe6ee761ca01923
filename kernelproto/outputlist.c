#include "kernelproto/outputlist.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "kernelproto/rawjson.h"

#define LEAST_CUT_BYTES 256

/* Outputs with one display_id always show the same, so they share a body and an update takes one
 * step. Each of them counts against the limit, since each is written out. */
typedef struct {
    kp_buffer json;
    kp_buffer id; /* Empty unless the body is in the tree of displays. */
    size_t users, head_users;
} body;

typedef struct list_entry {
    TAILQ_ENTRY(list_entry) link;
    kp_output_kind kind;
    bool in_head;
    body *body;          /* NULL for a stream. */
    uint64_t start, end; /* A stream's place in its clip. */
    int64_t execution_count;
} entry;

TAILQ_HEAD(entries, list_entry);

struct kp_output_list {
    kp_collector_limits limits;
    struct entries entries;
    entry *tail;           /* The first entry that is not in the head. */
    entry *result, *error; /* The latest of each. */
    void *displays;        /* A balanced tree of bodies by id, so no choice of ids is slow. */
    const kp_clip *clips[KP_STREAMS];
    size_t count, bytes, head_bytes, held_bytes;
    bool head_closed, truncated;
};

size_t kp_output_list_cut_bytes(size_t output_bytes)
{
    return MAX(output_bytes / 4, LEAST_CUT_BYTES);
}

kp_output_list *kp_output_list_new(const kp_collector_limits *limits)
{
    kp_output_list *list = calloc(1, sizeof *list);
    if (!list)
        return NULL;
    list->limits = *limits;
    TAILQ_INIT(&list->entries);
    return list;
}

static int compare_ids(const void *left, const void *right)
{
    return strcmp(((const body *)left)->id.data, ((const body *)right)->id.data);
}

static size_t held_by(const body *shown)
{
    return sizeof *shown + shown->json.capacity + shown->id.capacity;
}

static void free_body(body *shown)
{
    kp_buffer_release(&shown->json);
    kp_buffer_release(&shown->id);
    free(shown);
}

static void leave_body(kp_output_list *list, body *shown, bool in_head)
{
    list->bytes -= shown->json.size;
    list->head_bytes -= in_head ? shown->json.size : 0;
    shown->head_users -= in_head;
    if (--shown->users)
        return;
    if (shown->id.size)
        tdelete(shown, &list->displays, compare_ids);
    list->held_bytes -= held_by(shown);
    free_body(shown);
}

static void remove_entry(kp_output_list *list, entry *item)
{
    if (list->tail == item)
        list->tail = TAILQ_NEXT(item, link);
    TAILQ_REMOVE(&list->entries, item, link);
    list->count--;
    if (item->body)
        leave_body(list, item->body, item->in_head);
    free(item);
}

void kp_output_list_clear(kp_output_list *list)
{
    for (entry *item = TAILQ_FIRST(&list->entries), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        remove_entry(list, item);
    }
    list->result = list->error = NULL;
    list->head_closed = false;
}

void kp_output_list_destroy(kp_output_list **list_p)
{
    if (!*list_p)
        return;
    kp_output_list_clear(*list_p);
    free(*list_p);
    *list_p = NULL;
}

static void trim(kp_output_list *list)
{
    for (entry *item = list->tail, *next; item; item = next) {
        if (list->count <= list->limits.outputs && list->bytes <= list->limits.output_bytes)
            return;
        next = TAILQ_NEXT(item, link);
        if (item != list->result && item != list->error) {
            remove_entry(list, item);
            list->truncated = true;
        }
    }
}

/* Takes `item`, which is filled but for its place. Trimming may free it at once. */
static void append(kp_output_list *list, entry *item)
{
    size_t size = item->body ? item->body->json.size : 0;
    if (list->count >= list->limits.outputs / 2 ||
        list->head_bytes + size > list->limits.output_bytes / 2)
        list->head_closed = true;
    item->in_head = !list->head_closed;
    if (!item->in_head && !list->tail)
        list->tail = item;
    if (item->body) {
        item->body->users++;
        item->body->head_users += item->in_head;
    }
    if (item->kind == KP_OUTPUT_RESULT)
        list->result = item;
    if (item->kind == KP_OUTPUT_ERROR)
        list->error = item;
    TAILQ_INSERT_TAIL(&list->entries, item, link);
    list->count++;
    list->bytes += size;
    list->head_bytes += item->in_head ? size : 0;
    trim(list);
}

void kp_output_list_add_stream(kp_output_list *list, kp_output_kind kind, const kp_clip *clip,
                               uint64_t start)
{
    list->clips[kind] = clip;
    entry *item = TAILQ_LAST(&list->entries, entries);
    if (item && item->kind == kind) {
        item->end = kp_clip_total(clip);
    } else if ((item = malloc(sizeof *item))) {
        *item = (entry){.kind = kind, .start = start, .end = kp_clip_total(clip)};
        append(list, item);
    } else {
        list->truncated = true;
    }
}

/* Writes an id in one spelling. It stays empty if there is none, or one that is too long. */
static void write_id(kp_span value, kp_buffer *id)
{
    kp_buffer_auto text = {.limit = KP_MAX_DISPLAY_ID_BYTES};
    if (kp_json_read_string(&text, value))
        kp_json_write_string(id, kp_buffer_span(&text));
    else if (value.size && value.size <= KP_MAX_DISPLAY_ID_BYTES)
        kp_buffer_add(id, value);
    if (text.status || id->status)
        kp_buffer_release(id);
}

static body *find_display(const kp_output_list *list, kp_span display_id)
{
    body wanted = {0};
    if (list->displays)
        write_id(display_id, &wanted.id);
    body **found = wanted.id.size ? tfind(&wanted, &list->displays, compare_ids) : NULL;
    kp_buffer_release(&wanted.id);
    return found ? *found : NULL;
}

/* Gives a body new content, which must fit beside the head as often as it is shown there, and once
 * in the tail if it is shown there. False, with the old content kept, if not even a cut one does.
 */
static bool fill_body(kp_output_list *list, body *shown, const kp_output *output)
{
    size_t limit = list->limits.output_bytes, old_size = shown->json.size;
    size_t others = list->head_bytes - old_size * shown->head_users;
    size_t copies = MAX(1, shown->head_users + (shown->users > shown->head_users));
    size_t room = (limit - MIN(limit, others)) / copies;
    kp_buffer_auto json = {0};
    size_t cut_bytes = kp_output_list_cut_bytes(shown->head_users ? room : limit);
    if (!kp_output_write_body(output, room, cut_bytes, &json))
        list->truncated = true;
    if (json.status || (shown->head_users && json.size > MAX(room, old_size))) {
        list->truncated = true;
        return false;
    }
    list->bytes = list->bytes - old_size * shown->users + json.size * shown->users;
    list->head_bytes = others + json.size * shown->head_users;
    list->held_bytes = list->held_bytes - shown->json.capacity + json.capacity;
    kp_buffer old = shown->json;
    shown->json = json;
    json = old;
    return true;
}

static body *new_body(kp_output_list *list, const kp_output *output)
{
    body *shown = calloc(1, sizeof *shown);
    if (!shown)
        return NULL;
    write_id(output->display_id, &shown->id);
    if (!fill_body(list, shown, output)) {
        free_body(shown);
        return NULL;
    }
    if (shown->id.size && !tsearch(shown, &list->displays, compare_ids))
        kp_buffer_release(&shown->id);
    /* Without its id, the output will miss its updates. */
    if (output->display_id.size && !shown->id.size)
        list->truncated = true;
    list->held_bytes += held_by(shown) - shown->json.capacity;
    return shown;
}

void kp_output_list_add(kp_output_list *list, const kp_output *output)
{
    entry *item = malloc(sizeof *item);
    body *shown = item ? find_display(list, output->display_id) : NULL;
    if (shown)
        (void)fill_body(list, shown, output); /* If it fails, the old content is shown again. */
    else if (item)
        shown = new_body(list, output);
    if (!shown) {
        free(item);
        list->truncated = true;
        return;
    }
    *item =
        (entry){.kind = output->kind, .body = shown, .execution_count = output->execution_count};
    append(list, item);
}

bool kp_output_list_update(kp_output_list *list, const kp_output *output)
{
    body *shown = find_display(list, output->display_id);
    if (!shown)
        return false;
    if (fill_body(list, shown, output))
        trim(list);
    return true;
}

bool kp_output_list_truncated(const kp_output_list *list)
{
    return list->truncated;
}

size_t kp_output_list_size(const kp_output_list *list)
{
    return sizeof *list + list->count * sizeof(entry) + list->held_bytes;
}

/* Streams of one name become neighbours when what stood between them is lost. They are written as
 * one output, and this is the last entry of it. */
static const entry *last_joined(const entry *item)
{
    for (const entry *next; !item->body && (next = TAILQ_NEXT(item, link)); item = next)
        if (next->kind != item->kind)
            break;
    return item;
}

static void write_stream(const kp_output_list *list, const entry *item, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    kp_clip_write_range(list->clips[item->kind], item->start, last_joined(item)->end, &text);
    kp_buffer_fail(out, text.status);
    kp_buffer_format(
        out, "{\"output_type\":\"stream\",\"name\":\"%s\",\"text\":", kp_output_name(item->kind));
    kp_json_write_string(out, kp_buffer_span(&text));
    kp_buffer_add_text(out, "}");
}

static void write_body(const entry *item, kp_buffer *out)
{
    kp_buffer_format(out, "{\"output_type\":\"%s\"", kp_output_name(item->kind));
    if (item->kind == KP_OUTPUT_RESULT)
        kp_output_write_count(item->execution_count, out);
    kp_buffer_add_text(out, ",");
    kp_buffer_add(out, kp_span_slice(kp_buffer_span(&item->body->json), 1, SIZE_MAX));
}

void kp_output_list_write(const kp_output_list *list, kp_buffer *out)
{
    const entry *first = TAILQ_FIRST(&list->entries);
    kp_buffer_add_text(out, "[");
    for (const entry *item = first; item; item = TAILQ_NEXT(last_joined(item), link)) {
        if (item != first)
            kp_buffer_add_text(out, ",");
        if (item->body)
            write_body(item, out);
        else
            write_stream(list, item, out);
    }
    kp_buffer_add_text(out, "]");
}

void kp_output_list_displays(const kp_output_list *list,
                             void (*visit)(void *context, size_t index, kp_span display_id),
                             void *context)
{
    const entry *item = TAILQ_FIRST(&list->entries);
    for (size_t index = 0; item; item = TAILQ_NEXT(last_joined(item), link), index++)
        if (item->body && item->body->id.size)
            visit(context, index, kp_buffer_span(&item->body->id));
}

void kp_output_list_save(const kp_output_list *list, kp_buffer *out)
{
    const entry *item;
    kp_serial_put_number(out, list->count);
    TAILQ_FOREACH (item, &list->entries, link) {
        kp_serial_put_number(out, item->kind);
        kp_serial_put_number(out, item->in_head);
        if (item->body) {
            kp_serial_put_bytes(out, kp_buffer_span(&item->body->json));
            kp_serial_put_bytes(out, kp_buffer_span(&item->body->id));
            kp_serial_put_number(out, (uint64_t)item->execution_count);
        } else {
            kp_serial_put_number(out, item->start);
            kp_serial_put_number(out, item->end);
        }
    }
    kp_serial_put_number(out, list->head_closed);
    kp_serial_put_number(out, list->truncated);
}

static void load_stream(kp_output_list *list, kp_output_kind kind, kp_serial *in)
{
    uint64_t start = kp_serial_number(in), end = kp_serial_number(in);
    entry *item = list->clips[kind] && start <= end ? malloc(sizeof *item) : NULL;
    in->failed |= !item;
    if (!item)
        return;
    *item = (entry){.kind = kind, .start = start, .end = end};
    append(list, item);
}

static void load_body(kp_output_list *list, kp_output_kind kind, kp_serial *in)
{
    kp_span json = kp_serial_bytes(in), id = kp_serial_bytes(in);
    kp_output output = {.kind = kind,
                        .data = kp_json_get(json, "data"),
                        .metadata = kp_json_get(json, "metadata"),
                        .display_id = id,
                        .execution_count = (int64_t)kp_serial_number(in)};
    in->failed |= kind == KP_OUTPUT_ERROR ? !kp_output_parse_error(json, &output)
                                          : !output.data.size || !output.metadata.size;
    if (!in->failed)
        kp_output_list_add(list, &output);
}

void kp_output_list_load(kp_output_list *list, const kp_clip *const clips[KP_STREAMS],
                         kp_serial *in)
{
    for (size_t i = 0; i < KP_STREAMS; i++)
        list->clips[i] = clips[i];
    for (uint64_t left = kp_serial_number(in); left > 0 && !in->failed; left--) {
        kp_output_kind kind = (kp_output_kind)kp_serial_below(in, KP_OUTPUT_UPDATE);
        list->head_closed |= !kp_serial_number(in);
        (kind < KP_STREAMS ? load_stream : load_body)(list, kind, in);
    }
    list->head_closed |= kp_serial_number(in) != 0;
    list->truncated |= kp_serial_number(in) != 0;
}
