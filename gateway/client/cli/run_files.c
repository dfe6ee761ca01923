/* --upload and --download of `cellgate run`. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/run.h"
#include "sandbox/stream.h"

/* The folder that holds `path`, with its links resolved and a final slash, or "". */
static void find_folder(const char *path, kp_buffer *out)
{
    gw_text_auto *copy = gw_copy_text(path), *folder = realpath(dirname(copy), NULL);
    if (folder)
        kp_buffer_format(out, "%s%s", folder, folder[1] ? "/" : "");
}

bool gw_run_upload(gw_copier *copier, const char *notebook_path)
{
    kp_buffer_auto home = {0};
    find_folder(notebook_path, &home);
    const char *path;
    for (size_t cursor = 0;
         !copier->failed && (path = gw_argument_next(copier->arguments, "upload", &cursor));) {
        kp_buffer_auto folder = {0};
        find_folder(path, &folder);
        const char *text = kp_buffer_span(&folder).data;
        bool beneath = home.size && !strncmp(text, home.data, home.size);
        gw_text_auto *source = gw_copy_text(path);
        gw_copier_upload(copier, &source, 1, beneath ? text + home.size : "");
    }
    return !copier->failed;
}

static const char *in_workspace(const char *path)
{
    size_t size = strlen(SB_GUEST_WORKSPACE);
    bool absolute = !strncmp(path, SB_GUEST_WORKSPACE, size) && (path[size] == '/' || !path[size]);
    path = absolute ? path + size + strspn(path + size, "/") : path;
    while (path[0] == '.' && (path[1] == '/' || !path[1]))
        path += 1 + strspn(path + 1, "/");
    return path;
}

bool gw_run_download(gw_copier *copier)
{
    const char *path;
    for (size_t cursor = 0; (path = gw_argument_next(copier->arguments, "download", &cursor));) {
        gw_text_auto *copy = gw_copy_text(in_workspace(path));
        gw_copier_download(copier, in_workspace(path), dirname(copy), true);
    }
    return !copier->failed;
}

bool gw_run_is_downloaded(const gw_arguments *arguments, const char *file)
{
    const char *path;
    for (size_t cursor = 0; (path = gw_argument_next(arguments, "download", &cursor));) {
        path = in_workspace(path);
        size_t size = strlen(path);
        while (size && path[size - 1] == '/')
            size--;
        if (!size || (!strncmp(file, path, size) && (!file[size] || file[size] == '/')))
            return true;
    }
    return false;
}

bool gw_run_check_files(const gw_arguments *arguments, gw_error *error)
{
    const char *path;
    for (size_t cursor = 0; (path = gw_argument_next(arguments, "upload", &cursor));)
        if (access(path, R_OK) < 0)
            return gw_fail(error, 400, "io_error", "cannot read %s: %m", path);
    for (size_t cursor = 0; (path = gw_argument_next(arguments, "download", &cursor));) {
        kp_buffer_auto parts = {0};
        kp_buffer_format(&parts, "/%s/", in_workspace(path));
        if (!*path || *in_workspace(path) == '/' || strstr(kp_buffer_span(&parts).data, "/../"))
            return gw_fail(error, 400, "invalid_argument",
                           "--download takes a path in the workspace, not \"%s\"", path);
    }
    return true;
}
