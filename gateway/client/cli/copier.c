/* Links inside a folder are never followed, on either side: the sandbox's could loop, and the
 * user's could hand it files that were not meant for it. */
#include "gateway/client/cli/copier.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/terminal.h"
#include "kernelproto/rawjson.h"
#include "sandbox/image/tree.h"

#define MAX_DEPTH 128

static bool ends_with_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

/* A new string. An empty part adds nothing. */
static char *join(const char *folder, kp_span name)
{
    kp_buffer_auto path = {0};
    kp_buffer_format(&path, "%s%s", folder,
                     *folder && name.size && !ends_with_slash(folder) ? "/" : "");
    kp_buffer_add(&path, name);
    return gw_copy_text(kp_buffer_span(&path).data);
}

/* The last part of a path. It is empty for ".", ".." and the root, whose entries are copied. */
static kp_span last_name(const char *path)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    kp_span name = kp_span_slice(kp_span_of(path), slash ? (size_t)(slash - path) + 1 : 0, end);
    return kp_span_is(name, ".") || kp_span_is(name, "..") ? KP_SPAN("") : name;
}

static bool report(gw_copier *self, const gw_error *error)
{
    if (!gw_signals_count())
        gw_cli_fail(self->arguments, error);
    self->failed++;
    return false;
}

static bool report_errno(gw_copier *self, const char *verb, const char *path)
{
    gw_error error;
    gw_fail(&error, 500, "io_error", "cannot %s %s: %m", verb, path);
    return report(self, &error);
}

static void skip(gw_copier *self, const char *path)
{
    gw_error error;
    gw_fail(&error, 400, "skipped", "skipped %s, which is a link or a special file", path);
    gw_cli_fail(self->arguments, &error);
    self->skipped++;
}

static bool call_on_file(const gw_copier *self, gw_call call, const char *path, const char *after,
                         gw_error *error)
{
    kp_buffer_auto url = {0};
    kp_buffer_format(&url, "/v1/sessions/%s/files/", self->session);
    gw_remote_add_path(&url, path);
    kp_buffer_add_text(&url, *after ? "?after=" : "");
    gw_remote_add_name(&url, after);
    call.path = gw_must(url.data);
    call.tick = gw_signals_none;
    call.progress = self->quiet ? NULL : call.progress;
    return gw_remote_call(self->remote, &call, error);
}

bool gw_copier_list(const gw_copier *self, const char *folder, const char *after, kp_buffer *page,
                    gw_error *error)
{
    return call_on_file(self, (gw_call){.method = "GET", .answer = page}, folder, after, error);
}

typedef struct {
    bool is_folder;
    int64_t size;
} facts;

static void note_header(void *context, kp_span name, kp_span value)
{
    facts *found = context;
    if (!strncasecmp(name.data, "Content-Type:", name.size + 1))
        found->is_folder = kp_span_is(kp_span_slice(value, 0, 16), "application/json");
    else if (!strncasecmp(name.data, "Content-Length:", name.size + 1))
        kp_json_read_integer(value, &found->size);
}

/* False also for a path that is missing, which the call that follows explains. */
static bool is_remote_folder(const gw_copier *self, const char *path)
{
    facts found = {0};
    gw_error error;
    const gw_call call = {.method = "HEAD", .header = note_header, .context = &found};
    return call_on_file(self, call, path, "", &error) && found.is_folder;
}

static void upload_stream(gw_copier *self, int fd, const char *label, const char *to)
{
    gw_error error;
    kp_buffer_auto answer = {0};
    const gw_call call = {.method = "PUT", .upload = &fd, .answer = &answer, .progress = label};
    int64_t size = 0;
    if (!call_on_file(self, call, to, "", &error)) {
        report(self, &error);
        return;
    }
    kp_json_read_integer(kp_json_get(kp_json_trim(kp_buffer_span(&answer)), "size"), &size);
    self->files++;
    self->bytes += size;
}

static void upload_entry(gw_copier *self, const FTSENT *entry, const char *to)
{
    gw_error error;
    if (entry->fts_info == FTS_D) {
        gw_text_auto *folder = join(to, KP_SPAN("/"));
        folder[strlen(to) + !ends_with_slash(to)] = '\0';
        if (!is_remote_folder(self, to) &&
            !call_on_file(self, (gw_call){.method = "PUT"}, folder, "", &error))
            report(self, &error);
    } else if (entry->fts_errno) {
        errno = entry->fts_errno;
        report_errno(self, "read", entry->fts_path);
    } else if (entry->fts_info == FTS_F || entry->fts_level == FTS_ROOTLEVEL) {
        SB_TREE_FD fd =
            open(entry->fts_path, O_RDONLY | O_CLOEXEC | (entry->fts_level ? O_NOFOLLOW : 0));
        if (fd < 0)
            report_errno(self, "read", entry->fts_path);
        else
            upload_stream(self, fd, entry->fts_name, to);
    } else {
        skip(self, entry->fts_path);
    }
}

static void upload(gw_copier *self, char *from, const char *to)
{
    FTS *walk = fts_open((char *[]){from, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk) {
        report_errno(self, "read", from);
        return;
    }
    for (FTSENT *entry; !gw_signals_count() && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP)
            continue;
        const char *below = entry->fts_level ? entry->fts_path + strlen(from) : "";
        gw_text_auto *path = join(to, kp_span_of(below + strspn(below, "/")));
        int64_t failed = self->failed;
        upload_entry(self, entry, path);
        if (self->failed > failed)
            fts_set(walk, entry, FTS_SKIP);
    }
    fts_close(walk);
}

static bool download_stream(gw_copier *self, const char *from, int fd)
{
    gw_error error;
    facts found = {0};
    const gw_call call = {.method = "GET",
                          .download = &fd,
                          .header = note_header,
                          .context = &found,
                          .progress = from};
    if (!call_on_file(self, call, from, "", &error))
        return report(self, &error);
    self->files++;
    self->bytes += found.size;
    return true;
}

/* The old file stays until the new one is whole. */
static void download_file(gw_copier *self, const char *from, int folder, const char *name)
{
    char id[KP_UUID_SIZE], partial[KP_UUID_SIZE + 16];
    kp_uuid_make(id);
    snprintf(partial, sizeof partial, ".cellgate-%s", id);
    struct stat old;
    bool replaces = fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    SB_TREE_FD fd = openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           replaces ? old.st_mode & ACCESSPERMS : DEFFILEMODE);
    if (fd < 0)
        report_errno(self, "write", name);
    else if (!download_stream(self, from, fd) ||
             (renameat(folder, partial, folder, name) < 0 && !report_errno(self, "write", name)))
        unlinkat(folder, partial, 0);
}

static void download_folder(gw_copier *self, const char *from, int parent, const char *name,
                            int depth);

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static void download_entry(gw_copier *self, const char *from, int folder, kp_span entry, int depth)
{
    char name[NAME_MAX + 1];
    gw_error error;
    kp_json_read_name(kp_json_get(entry, "name"), name, sizeof name);
    gw_text_auto *path = join(from, kp_span_of(name));
    kp_span type = kp_json_get(entry, "type");
    bool is_link = kp_json_type_of(kp_json_get(entry, "link_target")) == KP_JSON_STRING;
    if (strchr(name, '/') || !last_name(name).size || depth == MAX_DEPTH) {
        gw_fail(&error, 502, "refused", "%s has a name or a depth that cannot be copied", path);
        report(self, &error);
    } else if (!is_link && kp_json_is(type, "file")) {
        download_file(self, path, folder, name);
    } else if (!is_link && kp_json_is(type, "folder")) {
        download_folder(self, path, folder, name, depth + 1);
    } else {
        skip(self, path);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static void download_folder(gw_copier *self, const char *from, int parent, const char *name,
                            int depth)
{
    SB_TREE_FD folder = -1;
    if (mkdirat(parent, name, ACCESSPERMS) == 0 || errno == EEXIST)
        folder = openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC | (depth ? O_NOFOLLOW : 0));
    if (folder < 0) {
        report_errno(self, "make the folder", name);
        return;
    }
    char next[4 * NAME_MAX] = "";
    do {
        gw_error error;
        kp_buffer_auto page = {0};
        if (!gw_copier_list(self, from, next, &page, &error)) {
            report(self, &error);
            return;
        }
        kp_span body = kp_json_trim(kp_buffer_span(&page)), files = kp_json_get(body, "files"),
                each;
        for (size_t cursor = 0; !gw_signals_count() && kp_json_next(files, &cursor, NULL, &each);)
            download_entry(self, from, folder, each, depth);
        kp_json_read_name(kp_json_get(body, "next"), next, sizeof next);
    } while (*next);
}

static void download(gw_copier *self, const char *from, const char *to)
{
    gw_error error;
    struct stat old;
    bool is_folder = is_remote_folder(self, from);
    if (!strcmp(to, "-") && is_folder) {
        gw_fail(&error, 400, "invalid_argument", "%s is a folder, so it cannot go to -", from);
        report(self, &error);
    } else if (!strcmp(to, "-")) {
        download_stream(self, from, STDOUT_FILENO);
    } else if (is_folder) {
        download_folder(self, from, AT_FDCWD, to, 0);
    } else if (lstat(to, &old) == 0 && !S_ISREG(old.st_mode)) {
        /* A device, a pipe or a link that the user named is written through, as cp does. */
        SB_TREE_FD fd = open(to, O_WRONLY | O_TRUNC | O_CLOEXEC);
        (void)(fd < 0 ? report_errno(self, "write", to) : download_stream(self, from, fd));
    } else {
        kp_span name = last_name(to);
        gw_text_auto *above = gw_must(strndup(to, strlen(to) - name.size));
        SB_TREE_FD folder = open(*above ? above : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder < 0)
            report_errno(self, "write", to);
        else
            download_file(self, from, folder, name.data);
    }
}

void gw_copier_upload(gw_copier *self, char *const *sources, int count, const char *to)
{
    bool into = count > 1 || !*to || ends_with_slash(to) || is_remote_folder(self, to);
    for (int i = 0; i < count && !gw_signals_count(); i++) {
        gw_text_auto *path = join(to, into ? last_name(sources[i]) : KP_SPAN(""));
        if (!strcmp(sources[i], "-"))
            upload_stream(self, STDIN_FILENO, to, to);
        else
            upload(self, sources[i], path);
    }
}

static bool make_folders(gw_copier *self, const char *path)
{
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        gw_text_auto *folder = gw_must(strndup(path, end));
        if (mkdir(folder, ACCESSPERMS) < 0 && errno != EEXIST)
            return report_errno(self, "make the folder", folder);
    }
    return true;
}

void gw_copier_download(gw_copier *self, const char *from, const char *to, bool into)
{
    struct stat old;
    into = strcmp(to, "-") != 0 &&
           (into || ends_with_slash(to) || (stat(to, &old) == 0 && S_ISDIR(old.st_mode)));
    gw_text_auto *path = join(to, into ? last_name(from) : KP_SPAN(""));
    if (!into || make_folders(self, to))
        download(self, from, path);
}
