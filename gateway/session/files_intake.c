/* A worker writes one block while the door fills the other. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/base/memory.h"
#include "gateway/session/files_errand.h"

#define BLOCK_BYTES ((size_t)1 << 20)

struct gw_intake {
    gw_errand errand;
    const gw_intake_handlers *handlers; /* NULL once it is closed. */
    void *context;
    int64_t size;
    sb_file file;
    kp_buffer filling, writing; /* The second is the worker's while the errand is busy. */
    bool stalled;               /* The door waits for `writable`. */
    bool finishing, committing;
};

static void destroy(gw_errand *errand)
{
    gw_intake *intake = (gw_intake *)errand;
    gw_errand_end(errand);
    sb_file_release(&intake->file);
    kp_buffer_release(&intake->filling);
    kp_buffer_release(&intake->writing);
    free(intake);
}

static int do_write(gw_errand *errand)
{
    gw_intake *intake = (gw_intake *)errand;
    const kp_buffer *block = &intake->writing;
    sb_files_call call = {SB_FILES_WRITE, .data = block->data, .size = block->size};
    int result = block->status == KP_OK ? (int)gw_errand_call(errand, call) : -ENOMEM;
    if (result == 0 && intake->committing)
        result =
            (int)gw_errand_call(errand, (sb_files_call){SB_FILES_COMMIT, .file = &intake->file});
    /* The space is free again before the caller hears that the disk is full. */
    if (result < 0 || intake->committing)
        (void)gw_errand_close(errand); /* It cannot fail. */
    return result;
}

static void stepped(gw_errand *errand);

static void write_behind(gw_intake *intake)
{
    if (intake->errand.busy || intake->errand.failed || intake->committing ||
        (!intake->filling.size && intake->filling.status == KP_OK && !intake->finishing))
        return;
    kp_buffer spent = intake->writing;
    kp_buffer_truncate(&spent, 0);
    intake->writing = intake->filling;
    intake->filling = spent;
    intake->committing = intake->finishing;
    gw_errand_run(&intake->errand, do_write, stepped);
}

static void stepped(gw_errand *errand)
{
    gw_intake *intake = (gw_intake *)errand;
    if (!intake->handlers) {
        gw_errand_run(errand, gw_errand_close, destroy);
    } else if (errand->failed || intake->committing) {
        intake->handlers->done(intake->context, errand->failed ? NULL : &intake->file,
                               gw_errand_error(errand));
    } else {
        write_behind(intake);
        bool awaited = intake->stalled && !intake->finishing;
        intake->stalled = false;
        if (awaited)
            intake->handlers->writable(intake->context);
    }
}

static int do_open(gw_errand *errand)
{
    gw_intake *intake = (gw_intake *)errand;
    return (int)gw_errand_call(errand, (sb_files_call){SB_FILES_CREATE, .number = intake->size});
}

gw_intake *gw_intake_open(gw_session *session, const gw_caller *caller, const char *path,
                          int64_t size, const gw_intake_handlers *handlers, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_WRITE, "file.write", do_open, stepped};
    gw_intake *intake = gw_alloc(sizeof *intake);
    *intake = (gw_intake){.handlers = handlers, .context = context, .size = size, .stalled = true};
    gw_errand_begin(&intake->errand, &kind, session, caller, path,
                    size < 0 ? NULL : json_pack("{s:I}", "size", (json_int_t)size));
    return intake;
}

size_t gw_intake_write(gw_intake *intake, kp_span bytes)
{
    size_t room = intake->filling.size < BLOCK_BYTES ? BLOCK_BYTES - intake->filling.size : 0;
    kp_span taken = kp_span_slice(bytes, 0, room);
    kp_buffer_add(&intake->filling, taken);
    intake->stalled |= taken.size < bytes.size;
    write_behind(intake);
    return taken.size;
}

bool gw_intake_swap(gw_intake *intake, kp_buffer *chunk)
{
    if (intake->filling.size || intake->filling.status != KP_OK) {
        kp_buffer_add(&intake->filling, kp_buffer_span(chunk));
        kp_buffer_truncate(chunk, 0);
    } else {
        kp_buffer empty = intake->filling;
        intake->filling = *chunk;
        *chunk = empty;
    }
    write_behind(intake);
    intake->stalled = intake->filling.size > 0;
    return !intake->stalled;
}

void gw_intake_finish(gw_intake *intake)
{
    intake->finishing = true;
    write_behind(intake);
}

void gw_intake_close(gw_intake **intake_p)
{
    gw_intake *intake = *intake_p;
    *intake_p = NULL;
    if (!intake)
        return;
    intake->handlers = NULL;
    if (!intake->errand.busy)
        gw_errand_run(&intake->errand, gw_errand_close, destroy);
}
