#include "kernelproto/clip.h"

#include <stdlib.h>
#include <sys/param.h>

#include "kernelproto/scan.h"
#include "kernelproto/text.h"

/* The text is `head`, then a gap, then `tail`. A full tail is a ring that starts at `oldest`. */
struct kp_clip {
    kp_buffer head, tail;
    size_t head_limit, tail_limit;
    size_t oldest;
    uint64_t total;
};

kp_clip *kp_clip_new(size_t limit)
{
    kp_clip *clip = calloc(1, sizeof *clip);
    if (!clip)
        return NULL;
    clip->tail.limit = clip->tail_limit = limit / 2;
    clip->head.limit = clip->head_limit = limit - limit / 2;
    return clip;
}

void kp_clip_destroy(kp_clip **clip_p)
{
    if (!*clip_p)
        return;
    kp_buffer_release(&(*clip_p)->head);
    kp_buffer_release(&(*clip_p)->tail);
    free(*clip_p);
    *clip_p = NULL;
}

/* Returns what did not fit. Without memory the part stays as large as it is. */
static kp_span fill(kp_buffer *part, size_t *limit, kp_span text)
{
    size_t before = part->size;
    if (text.size && before < *limit)
        kp_buffer_add(part, kp_span_slice(text, 0, *limit - before));
    if (part->status)
        *limit = before;
    return kp_span_slice(text, part->size - before, text.size);
}

void kp_clip_add(kp_clip *clip, kp_span text)
{
    clip->total += text.size;
    text = fill(&clip->head, &clip->head_limit, text);
    text = fill(&clip->tail, &clip->tail_limit, text);
    size_t ring = clip->tail.size;
    text = kp_span_slice(text, text.size - MIN(text.size, ring), text.size);
    for (kp_span piece; text.size;) {
        (void)kp_span_take(&text, MIN(text.size, ring - clip->oldest), &piece); /* It is there. */
        memcpy(clip->tail.data + clip->oldest, piece.data, piece.size);
        clip->oldest = (clip->oldest + piece.size) % ring;
    }
}

bool kp_clip_truncated(const kp_clip *clip)
{
    return clip->total > clip->head.size + clip->tail.size;
}

uint64_t kp_clip_total(const kp_clip *clip)
{
    return clip->total;
}

size_t kp_clip_size(const kp_clip *clip)
{
    return clip ? sizeof *clip + clip->head.capacity + clip->tail.capacity : 0;
}

/* Appends what `part`, which stands at `offset` in the text, has between `start` and `end`. */
static void write_overlap(kp_span part, uint64_t offset, uint64_t start, uint64_t end,
                          kp_buffer *out)
{
    kp_buffer_add(out, kp_span_slice(part, MAX(start, offset) - offset, MAX(end, offset) - offset));
}

void kp_clip_write_range(const kp_clip *clip, uint64_t start, uint64_t end, kp_buffer *out)
{
    kp_span head = kp_buffer_span(&clip->head), ring = kp_buffer_span(&clip->tail);
    size_t skipped = 0;
    if (kp_clip_truncated(clip)) {
        head.size -= kp_text_unfinished(head);
        while (skipped < MIN(3, ring.size) &&
               kp_is_continuation(ring.data[(clip->oldest + skipped) % ring.size]))
            skipped++;
    }
    uint64_t ring_start = clip->total - ring.size, tail_start = ring_start + skipped;
    write_overlap(head, 0, start, end, out);
    uint64_t gap_start = MAX(start, head.size), gap_end = MIN(end, tail_start);
    if (gap_start < gap_end)
        kp_buffer_format(out, "\n" KP_CLIP_NOTE "\n", (unsigned long long)(gap_end - gap_start));
    start = MAX(start, tail_start);
    kp_span older = kp_span_slice(ring, clip->oldest, ring.size);
    write_overlap(older, ring_start, start, end, out);
    write_overlap(kp_span_slice(ring, 0, clip->oldest), ring_start + older.size, start, end, out);
}

void kp_clip_write(const kp_clip *clip, kp_buffer *out)
{
    kp_clip_write_range(clip, 0, clip->total, out);
}

void kp_clip_save(const kp_clip *clip, kp_buffer *out)
{
    kp_serial_put_number(out, clip != NULL);
    if (!clip)
        return;
    kp_span ring = kp_buffer_span(&clip->tail);
    kp_serial_put_number(out, clip->head.limit + clip->tail.limit);
    kp_serial_put_bytes(out, kp_buffer_span(&clip->head));
    kp_serial_put_bytes(out, kp_span_slice(ring, clip->oldest, ring.size));
    kp_serial_put_bytes(out, kp_span_slice(ring, 0, clip->oldest));
    kp_serial_put_number(out, clip->total);
}

kp_clip *kp_clip_load(kp_serial *in)
{
    enum { PARTS = 3 };
    if (!kp_serial_number(in))
        return NULL;
    kp_clip *clip = kp_clip_new(kp_serial_number(in));
    in->failed |= !clip;
    if (!clip)
        return NULL;
    for (int i = 0; i < PARTS; i++)
        kp_clip_add(clip, kp_serial_bytes(in));
    uint64_t total = kp_serial_number(in);
    clip->total = MAX(clip->total, total);
    return clip;
}
