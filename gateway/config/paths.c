/* The types of values that name files and folders. */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"
#include "gateway/config/textfile.h"
#include "notebooks/notebook.h"
#include "sandbox/image/tree.h"

#define MAX_TOKEN_FILE_BYTES 4096
#define MAX_CODE_FILE_BYTES ((size_t)1 << 20)

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    if (home && *home == '/')
        return home;
    const struct passwd *user = getpwuid(geteuid());
    return user ? user->pw_dir : "/";
}

char *gw_config_path(const char *folder, const char *path)
{
    if (*path == '/')
        return gw_copy_text(path);
    if (!strncmp(path, "~/", 2)) {
        folder = home_folder();
        path += 2;
    }
    kp_buffer_auto joined = {0};
    kp_buffer_format(&joined, "%s/%s", strcmp(folder, "/") ? folder : "", path);
    return gw_copy_text(kp_buffer_span(&joined).data);
}

bool gw_value_read_file(const gw_value *value, kp_buffer *out, gw_error *error)
{
    gw_text_auto *path = gw_config_path(value->folder, value->text);
    SB_TREE_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return gw_config_fail(error, "names %s, which cannot be read: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return gw_config_fail(error, "names %s, which is not a regular file", path);
    gw_error cause;
    return gw_config_read_text(fd, out, &cause) ||
           gw_config_fail(error, "names %s, which %s", path, cause.message);
}

static bool read_path(const gw_value *value, void *field, gw_error *error)
{
    if (!*value->text)
        return gw_config_fail(error, "is empty; give it a path or leave it out");
    gw_value_release_text(field);
    *(char **)field = gw_config_path(value->folder, value->text);
    return true;
}

static bool read_token_file(const gw_value *value, void *field, gw_error *error)
{
    kp_buffer_auto text = {.limit = MAX_TOKEN_FILE_BYTES};
    if (!gw_value_read_file(value, &text, error))
        return false;
    while (text.size && strchr(" \t\n", text.data[text.size - 1]))
        kp_buffer_truncate(&text, text.size - 1);
    return gw_token_value.read(&(gw_value){.text = kp_buffer_span(&text).data}, field, error);
}

static bool read_code_file(const gw_value *value, void *field, gw_error *error)
{
    kp_buffer_auto text = {.limit = MAX_CODE_FILE_BYTES};
    return gw_value_read_file(value, &text, error) &&
           gw_code_value.read(&(gw_value){.text = kp_buffer_span(&text).data}, field, error);
}

static bool read_notebook(const gw_value *value, void *field, gw_error *error)
{
    kp_buffer_auto text = {.limit = NB_MAX_FILE_BYTES};
    if (!gw_value_read_file(value, &text, error))
        return false;
    nb_error cause;
    nb_notebook_auto *notebook = nb_notebook_read(kp_buffer_span(&text), &cause);
    if (!notebook)
        return gw_config_fail(error, "names %s: %.*s", value->text, (int)strlen(cause.message) - 1,
                              cause.message);
    for (size_t i = 0; i < nb_notebook_count(notebook); i++) {
        if (!nb_notebook_cell(notebook, i)->runs)
            continue;
        kp_buffer_auto code = {0};
        nb_notebook_write_code(notebook, i, &code);
        kp_span source = kp_buffer_span(&code);
        json_array_append_new(*(json_t **)field, gw_must(json_stringn(source.data, source.size)));
    }
    return true;
}

static bool read_mount(const gw_value *value, void *field, gw_error *error)
{
    if (!gw_config_name_is_valid(value->member))
        return gw_config_fail(error, "needs a folder's name after the dot, as in mount.sales");
    gw_text_auto *path = NULL;
    if (!read_path(value, &path, error))
        return false;
    gw_text_auto *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return gw_config_fail(error, "names %s, which cannot be read: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return gw_config_fail(error, "names %s, which is not a folder", path);
    return json_object_set_new(*(json_t **)field, value->member, json_string(real)) == 0 ||
           gw_config_fail(error, "names a folder whose path is not UTF-8; rename it");
}

const gw_value_type gw_path_value = {"DIR", 0, read_path, gw_value_release_text};
const gw_value_type gw_token_file_value = {"FILE", 0, read_token_file, gw_value_release_text};
const gw_value_type gw_code_file_value = {"FILE", GW_VALUE_LIST, read_code_file,
                                          gw_value_release_json};
const gw_value_type gw_notebook_value = {"FILE", GW_VALUE_LIST, read_notebook,
                                         gw_value_release_json};
const gw_value_type gw_mount_value = {"DIR", 0, read_mount, gw_value_release_json};
