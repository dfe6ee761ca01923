/* The operations that take one step. */
#include "gateway/session/files.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/session/files_errand.h"

typedef struct {
    gw_errand errand;
    char *other; /* A new path, or the name that a listing follows. */
    size_t most;
    int64_t offset;
    bool recursive;

    sb_file file;
    sb_listing listing;
    kp_buffer content;

    /* One of these is set. */
    gw_done *done;
    gw_file_done *file_done;
    gw_listing_done *listing_done;
    gw_content_done *content_done;
    void *context;
} operation;

static void report(gw_errand *errand)
{
    operation *op = (operation *)errand;
    const gw_error *error = gw_errand_error(errand);
    const sb_file *file = error ? NULL : &op->file;
    if (op->file_done)
        op->file_done(op->context, file, error);
    else if (op->listing_done)
        op->listing_done(op->context, error ? NULL : &op->listing, error);
    else if (op->content_done)
        op->content_done(op->context, file, kp_buffer_span(&op->content), error);
    else
        op->done(op->context, error);
    gw_errand_end(errand);
    sb_file_release(&op->file);
    sb_listing_release(&op->listing);
    kp_buffer_release(&op->content);
    free(op->other);
    free(op);
}

static gw_errand *new_errand(const operation *plan)
{
    operation *op = gw_alloc(sizeof *op);
    *op = *plan;
    return &op->errand;
}

static int perform(gw_errand *errand, sb_files_operation what, int64_t number)
{
    operation *op = (operation *)errand;
    return (int)gw_errand_call(errand, (sb_files_call){.operation = what,
                                                       .other = op->other,
                                                       .number = number,
                                                       .data = op->content.data,
                                                       .size = op->content.size,
                                                       .file = &op->file,
                                                       .listing = &op->listing});
}

static int do_stat(gw_errand *errand)
{
    return perform(errand, SB_FILES_STAT, 0);
}

void gw_files_stat(gw_session *session, const gw_caller *caller, const char *path,
                   gw_file_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_READ, NULL, do_stat, report};
    operation plan = {.file_done = done, .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path, NULL);
}

static int do_list(gw_errand *errand)
{
    return perform(errand, SB_FILES_LIST, (int64_t)((operation *)errand)->most);
}

void gw_files_list(gw_session *session, const gw_caller *caller, const char *path,
                   const char *after, size_t limit, gw_listing_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_READ, "file.list", do_list, report};
    operation plan = {.other = gw_errand_copy_path(after),
                      .most = limit < GW_MAX_LISTING ? limit : GW_MAX_LISTING,
                      .listing_done = done,
                      .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path, NULL);
}

static int do_make_folder(gw_errand *errand)
{
    return perform(errand, SB_FILES_MAKE_FOLDER, 0);
}

void gw_files_make_folder(gw_session *session, const gw_caller *caller, const char *path,
                          gw_file_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_WRITE, "file.mkdir", do_make_folder, report};
    operation plan = {.file_done = done, .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path, NULL);
}

static int do_rename(gw_errand *errand)
{
    return perform(errand, SB_FILES_RENAME, 0);
}

void gw_files_rename(gw_session *session, const gw_caller *caller, const char *from, const char *to,
                     gw_file_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_WRITE, "file.rename", do_rename, report};
    operation plan = {.other = gw_errand_copy_path(to), .file_done = done, .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, from,
                    json_pack("{s:o}", "to", gw_json_text(kp_span_of(plan.other))));
}

static int do_remove(gw_errand *errand)
{
    return perform(errand, SB_FILES_REMOVE, ((operation *)errand)->recursive);
}

void gw_files_remove(gw_session *session, const gw_caller *caller, const char *path, bool recursive,
                     gw_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_WRITE, "file.remove", do_remove, report};
    operation plan = {.recursive = recursive, .done = done, .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path,
                    json_pack("{s:b}", "recursive", recursive));
}

static int read_content(operation *op)
{
    if (op->file.type == SB_FILE_FOLDER)
        return -EISDIR;
    if (op->offset < 0 || op->offset >= op->file.size)
        return 0;
    uint64_t left = (uint64_t)(op->file.size - op->offset);
    size_t size = left < op->most ? (size_t)left : op->most;
    if (!kp_buffer_reserve(&op->content, size))
        return -ENOMEM;
    sb_files_call call = {SB_FILES_READ, .number = op->offset, .data = op->content.data,
                          .size = size};
    ssize_t got = size ? gw_errand_call(&op->errand, call) : 0;
    if (got <= 0)
        return (int)got;
    op->content.size = (size_t)got;
    op->content.data[got] = 0;
    return 0;
}

static int do_read(gw_errand *errand)
{
    int result = perform(errand, SB_FILES_OPEN, 0);
    if (result == 0)
        result = read_content((operation *)errand);
    (void)gw_errand_close(errand); /* It cannot fail. */
    return result;
}

void gw_files_read(gw_session *session, const gw_caller *caller, const char *path, int64_t offset,
                   size_t most, gw_content_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_READ, "file.read", do_read, report};
    operation plan = {.most = most, .offset = offset, .content_done = done, .context = context};
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path, NULL);
}

static int do_write(gw_errand *errand)
{
    operation *op = (operation *)errand;
    if (op->content.status != KP_OK)
        return -ENOMEM;
    int result = perform(errand, SB_FILES_CREATE, (int64_t)op->content.size);
    if (result == 0)
        result = perform(errand, SB_FILES_WRITE, 0);
    if (result == 0)
        result = perform(errand, SB_FILES_COMMIT, 0);
    (void)gw_errand_close(errand); /* It cannot fail. */
    return result;
}

void gw_files_write(gw_session *session, const gw_caller *caller, const char *path, kp_span content,
                    gw_file_done *done, void *context)
{
    static const gw_errand_kind kind = {GW_NEED_WRITE, "file.write", do_write, report};
    operation plan = {.content.limit = content.size + 1, .file_done = done, .context = context};
    kp_buffer_add(&plan.content, content);
    gw_errand_begin(new_errand(&plan), &kind, session, caller, path,
                    json_pack("{s:I}", "size", (json_int_t)content.size));
}

void gw_files_describe(const sb_file *file, kp_buffer *out)
{
    static const char *const types[] = {
        [SB_FILE_REGULAR] = "file", [SB_FILE_FOLDER] = "folder", [SB_FILE_OTHER] = "other"};
    char modified[KP_DATE_SIZE];
    kp_date_format(file->modified_unix_us, modified);
    kp_buffer_add_text(out, "{\"name\":");
    kp_json_write_string(out, kp_span_of(file->name));
    kp_buffer_format(out,
                     ",\"type\":\"%s\",\"size\":%lld,\"mode\":\"%04o\",\"modified_at\":\"%s\","
                     "\"link_target\":",
                     types[file->type], (long long)file->size, file->permissions, modified);
    if (file->link_target)
        kp_json_write_string(out, kp_span_of(file->link_target));
    else
        kp_buffer_add_text(out, "null");
    kp_buffer_add_text(out, "}");
}
