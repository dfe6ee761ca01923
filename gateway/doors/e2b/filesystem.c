/* envd's files and its filesystem service. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/doors/common/transfer.h"
#include "gateway/doors/e2b/access.h"
#include "gateway/doors/e2b/connect.h"
#include "gateway/doors/e2b/e2b.h"
#include "gateway/doors/e2b/path.h"
#include "gateway/doors/e2b/upload.h"

#define MAX_LISTING_BYTES ((size_t)32 << 20) /* About 150,000 entries. */

static void download(gw_request *request)
{
    gw_error error;
    gw_e2b_path path;
    gw_session *session = gw_e2b_sandbox(request, &error);
    if (session && gw_e2b_path_make(gw_request_query(request, "path"), &path, &error))
        gw_transfer_send(request, session, path.text, NULL);
    else
        gw_answer_error(request, &error);
}

static void write_entry(const sb_file *file, const char *path, kp_buffer *out)
{
    bool is_folder = file->type == SB_FILE_FOLDER;
    char modified[KP_DATE_SIZE], permissions[] = "-rwxrwxrwx";
    kp_date_format(file->modified_unix_us, modified);
    permissions[0] = file->link_target ? 'L' : is_folder ? 'd' : '-';
    for (unsigned bit = 0; bit < 9; bit++)
        if (!(file->permissions & 1U << bit))
            permissions[9 - bit] = '-';
    kp_buffer_add_text(out, "{\"name\":");
    kp_json_write_string(out, kp_span_of(file->name));
    kp_buffer_add_text(out, ",\"path\":");
    kp_json_write_string(out, kp_span_of(path));
    if (file->link_target) {
        kp_buffer_add_text(out, ",\"isSymlink\":true,\"symlinkTarget\":");
        kp_json_write_string(out, kp_span_of(file->link_target));
    }
    kp_buffer_format(
        out,
        ",\"type\":\"FILE_TYPE_%s\",\"size\":\"%lld\",\"mode\":%u,\"permissions\":\"%s\","
        "\"owner\":\"" GW_E2B_USER "\",\"group\":\"" GW_E2B_USER "\",\"modifiedTime\":\"%s\"}",
        is_folder                                          ? "DIRECTORY"
        : file->link_target && file->type == SB_FILE_OTHER ? "SYMLINK"
                                                           : "FILE",
        (long long)file->size, file->permissions, permissions, modified);
}

typedef struct {
    gw_request *request;
    gw_session *session; /* Held. */
    kp_span body;
    gw_e2b_path path;

    /* Of a listing, which goes level by level. */
    int64_t levels; /* Below that of `path`. */
    kp_buffer entries;
    kp_buffer folders; /* The paths of those to be listed, each with a NUL. */
    size_t next_folder, level_end;
} call;

static void end_call(call *self, const gw_error *error)
{
    if (error)
        gw_connect_fail(self->request, error);
    gw_session_release(&self->session);
    kp_buffer_release(&self->entries);
    kp_buffer_release(&self->folders);
    free(self);
}

/* NULL once the request is answered. */
static call *begin_call(gw_request *request, const char *path_member)
{
    gw_error error;
    gw_session *session = gw_e2b_sandbox(request, &error);
    call *self = gw_alloc(sizeof *self);
    self->request = request;
    self->session = session ? gw_session_hold(session) : NULL;
    if (session && gw_e2b_read_body(request, &self->body, &error) &&
        gw_e2b_path_read(self->body, path_member, &self->path, &error))
        return self;
    end_call(self, &error);
    return NULL;
}

static void answer_entry(void *context, const sb_file *file, const gw_error *error)
{
    call *self = context;
    if (!error) {
        kp_buffer_auto body = {0};
        kp_buffer_add_text(&body, "{\"entry\":");
        write_entry(file, self->path.text, &body);
        kp_buffer_add_text(&body, "}");
        gw_answer_json(self->request, 200, &body);
    }
    end_call(self, error);
}

static void stat_path(gw_request *request)
{
    call *self = begin_call(request, "path");
    if (self)
        gw_files_stat(self->session, gw_request_caller(request), self->path.text, answer_entry,
                      self);
}

/* To the SDKs, "exists already" says that the folder is there. */
static void found_in_the_way(void *context, const sb_file *file, const gw_error *failure)
{
    gw_error error;
    bool is_folder = !failure && file->type == SB_FILE_FOLDER;
    gw_fail(&error, 409, is_folder ? "file_exists" : "not_a_folder",
            "\"%.1024s\" exists already%s.", ((call *)context)->path.text,
            is_folder ? "" : ", and is no folder");
    end_call(context, &error);
}

static void folder_made(void *context, const sb_file *file, const gw_error *error)
{
    call *self = context;
    if (error && strcmp(error->code, "file_exists") == 0)
        gw_files_stat(self->session, gw_request_caller(self->request), self->path.text,
                      found_in_the_way, self);
    else
        answer_entry(self, file, error);
}

static void make_folder(gw_request *request)
{
    call *self = begin_call(request, "path");
    if (self)
        gw_files_make_folder(self->session, gw_request_caller(request), self->path.text,
                             folder_made, self);
}

static void move(gw_request *request)
{
    gw_error error;
    gw_e2b_path from;
    call *self = begin_call(request, "destination");
    if (!self)
        return;
    if (gw_e2b_path_read(self->body, "source", &from, &error))
        gw_files_rename(self->session, gw_request_caller(request), from.text, self->path.text,
                        answer_entry, self);
    else
        end_call(self, &error);
}

/* As in envd, removing what is not there succeeds. */
static void removed(void *context, const gw_error *error)
{
    call *self = context;
    gw_connect_done(self->request,
                    error && strcmp(error->code, "file_not_found") != 0 ? error : NULL);
    end_call(self, NULL);
}

static void remove_path(gw_request *request)
{
    call *self = begin_call(request, "path");
    if (self)
        gw_files_remove(self->session, gw_request_caller(request), self->path.text, true, removed,
                        self);
}

static void add_entries(call *self, const sb_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const sb_file *file = &listing->files[i];
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s/%s", self->path.text, file->name);
        kp_buffer_add_text(&self->entries, self->entries.size ? "," : "{\"entries\":[");
        write_entry(file, path, &self->entries);
        if (self->levels > 0 && file->type == SB_FILE_FOLDER && !file->link_target &&
            strlen(path) < PATH_MAX)
            kp_buffer_add(&self->folders, (kp_span){path, strlen(path) + 1});
    }
}

static bool go_to_next_folder(call *self)
{
    if (self->next_folder == self->folders.size)
        return false;
    if (self->next_folder == self->level_end) {
        self->level_end = self->folders.size;
        self->levels--;
    }
    snprintf(self->path.text, sizeof self->path.text, "%s", self->folders.data + self->next_folder);
    self->next_folder += strlen(self->path.text) + 1;
    return true;
}

static void listed(void *context, const sb_listing *listing, const gw_error *error)
{
    call *self = context;
    /* A folder further down may have vanished since it was seen. */
    if (error && (!self->next_folder || strcmp(error->code, "file_not_found") != 0)) {
        end_call(self, error);
        return;
    }
    if (!error)
        add_entries(self, listing);
    const char *after = !error && listing->more ? listing->files[listing->count - 1].name : NULL;
    if (self->entries.size > MAX_LISTING_BYTES || self->folders.status != KP_OK ||
        gw_request_is_gone(self->request)) {
        end_call(self, &(const gw_error){413, "too_large", 0,
                                         "The listing is too large. Ask for less depth."});
    } else if (after || go_to_next_folder(self)) {
        gw_files_list(self->session, gw_request_caller(self->request), self->path.text, after,
                      GW_MAX_LISTING, listed, self);
    } else {
        kp_buffer_add_text(&self->entries, self->entries.size ? "]}" : "{}");
        gw_answer_json(self->request, 200, &self->entries);
        end_call(self, NULL);
    }
}

static void list_folder(gw_request *request)
{
    gw_error error;
    int64_t depth = 1;
    call *self = begin_call(request, "path");
    if (!self)
        return;
    if (!gw_field_integer(gw_e2b_member(self->body, "depth"), "depth", 0, UINT32_MAX, &depth,
                          &error)) {
        end_call(self, &error);
        return;
    }
    self->levels = depth - 1;
    gw_files_list(self->session, gw_request_caller(request), self->path.text, NULL, GW_MAX_LISTING,
                  listed, self);
}

const gw_route gw_e2b_file_routes[] = {
    {"GET", "/files", download, 0, NULL},
    {"POST", "/files", gw_e2b_upload, GW_ROUTE_UPLOAD, NULL},
    {"POST", "/filesystem.Filesystem/Stat", stat_path, 0, NULL},
    {"POST", "/filesystem.Filesystem/ListDir", list_folder, 0, NULL},
    {"POST", "/filesystem.Filesystem/MakeDir", make_folder, 0, NULL},
    {"POST", "/filesystem.Filesystem/Move", move, 0, NULL},
    {"POST", "/filesystem.Filesystem/Remove", remove_path, 0, NULL},
    {0},
};
