#include "gateway/client/cli/terminal.h"

#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/lines.h"
#include "gateway/base/memory.h"
#include "kernelproto/text.h"

#define BAR_CELLS 20
#define LABEL_BYTES 24
#define REDRAW_US 100000

void gw_print_plain(FILE *to, kp_span text)
{
    kp_buffer_auto valid = {0};
    kp_text_repair(&valid, text);
    const unsigned char *bytes = (const unsigned char *)valid.data;
    for (size_t i = 0; i < valid.size; i++) {
        /* U+0080 to U+009F are controls too. */
        bool wide = bytes[i] == 0xc2 && bytes[i + 1] < 0xa0;
        bool narrow = (bytes[i] < ' ' && bytes[i] != '\n' && bytes[i] != '\t') || bytes[i] == 0x7f;
        fputc(wide || narrow ? '?' : bytes[i], to);
        i += wide;
    }
}

static void draw(gw_progress *self, int64_t now_us)
{
    self->drawn_us = now_us;
    fputc('\r', stderr);
    gw_print_plain(stderr, kp_text_tail(kp_span_of(self->label), LABEL_BYTES));
    if (self->total > 0) {
        double share = self->done < self->total ? (double)self->done / (double)self->total : 1;
        fprintf(stderr, " [%-*.*s] %3d%%", BAR_CELLS, (int)(share * BAR_CELLS),
                "####################", (int)(share * 100));
    }
    /* Bytes a microsecond are megabytes a second. */
    fprintf(stderr, " %.1f MB, %.1f MB/s\033[K", (double)self->done / 1e6,
            (double)self->done / (double)(now_us - self->started_us + 1));
}

void gw_print_json(kp_span json)
{
    kp_buffer_auto line = {.limit = 3 * json.size + 1}; /* An escape takes 6 bytes for 2 or 3. */
    gw_lines_escape(&line, json);
    kp_buffer_add_text(&line, "\n");
    fwrite(gw_must(line.status ? NULL : line.data), 1, line.size, stdout);
}

void gw_progress_update(gw_progress *progress, int64_t done, int64_t total)
{
    int64_t now_us = gw_clock_us();
    if (!progress->started_us)
        progress->started_us = now_us;
    progress->done = done;
    progress->total = total;
    if (progress->label && done > 0 && now_us - progress->drawn_us >= REDRAW_US &&
        isatty(STDERR_FILENO))
        draw(progress, now_us);
}

void gw_progress_end(gw_progress *progress)
{
    if (!progress->drawn_us)
        return;
    draw(progress, gw_clock_us());
    fputc('\n', stderr);
}
