/* A worker fills one block while the door sends the other. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/session/files_errand.h"

#define BLOCK_BYTES ((size_t)512 << 10)

typedef struct {
    char *data;
    size_t size, taken;
} block;

struct gw_download {
    gw_errand errand;
    const gw_download_handlers *handlers; /* NULL once it is closed. */
    void *context;
    sb_file file;
    int64_t offset, left; /* Of what has yet to be read. */
    block front, back;    /* The back one is the worker's while the errand is busy. */
};

static void destroy(gw_errand *errand)
{
    gw_download *download = (gw_download *)errand;
    gw_errand_end(errand);
    sb_file_release(&download->file);
    free(download->front.data);
    free(download->back.data);
    free(download);
}

/* False if the step that just ended was the last. */
static bool goes_on(gw_download *download)
{
    if (!download->handlers)
        gw_errand_run(&download->errand, gw_errand_close, destroy);
    else if (download->errand.failed)
        download->handlers->failed(download->context, &download->errand.error);
    else
        return true;
    return false;
}

static int do_read(gw_errand *errand)
{
    gw_download *download = (gw_download *)errand;
    block *back = &download->back;
    sb_files_call call = {SB_FILES_READ, .number = download->offset, .data = back->data,
                          .size = back->size};
    ssize_t got = gw_errand_call(errand, call);
    return got < 0 ? (int)got : (size_t)got < back->size ? -ESTALE : 0;
}

static void was_read(gw_errand *errand);

static void read_ahead(gw_download *download)
{
    if (download->errand.busy || download->errand.failed)
        return;
    if (download->front.taken == download->front.size) {
        block spent = {.data = download->front.data};
        download->front = download->back;
        download->back = spent;
    }
    block *back = &download->back;
    if (back->size || !download->left)
        return;
    back->size = download->left < (int64_t)BLOCK_BYTES ? (size_t)download->left : BLOCK_BYTES;
    if (!back->data) /* No later block is larger. */
        back->data = gw_must(malloc(back->size));
    gw_errand_run(&download->errand, do_read, was_read);
}

static void was_read(gw_errand *errand)
{
    gw_download *download = (gw_download *)errand;
    if (!goes_on(download))
        return;
    download->offset += (int64_t)download->back.size;
    download->left -= (int64_t)download->back.size;
    bool starved = download->front.taken == download->front.size;
    read_ahead(download);
    if (starved)
        download->handlers->readable(download->context);
}

static int do_open(gw_errand *errand)
{
    gw_download *download = (gw_download *)errand;
    return (int)gw_errand_call(errand, (sb_files_call){SB_FILES_OPEN, .file = &download->file});
}

static void opened(gw_errand *errand)
{
    gw_download *download = (gw_download *)errand;
    if (goes_on(download))
        download->handlers->opened(download->context, &download->file);
}

gw_download *gw_download_open(gw_session *session, const gw_caller *caller, const char *path,
                              const gw_download_handlers *handlers, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_READ, "file.read", do_open, opened};
    gw_download *download = gw_alloc(sizeof *download);
    *download = (gw_download){.handlers = handlers, .context = context};
    gw_errand_begin(&download->errand, &kind, session, caller, path, NULL);
    return download;
}

void gw_download_start(gw_download *download, int64_t offset, int64_t size)
{
    download->offset = offset;
    download->left = size;
    read_ahead(download);
}

kp_span gw_download_peek(gw_download *download)
{
    const block *front = &download->front;
    return front->size ? (kp_span){front->data + front->taken, front->size - front->taken}
                       : KP_SPAN("");
}

void gw_download_advance(gw_download *download, size_t size)
{
    download->front.taken += size;
    read_ahead(download);
}

void gw_download_close(gw_download **download_p)
{
    gw_download *download = *download_p;
    *download_p = NULL;
    if (!download)
        return;
    download->handlers = NULL;
    if (!download->errand.busy)
        gw_errand_run(&download->errand, gw_errand_close, destroy);
}
