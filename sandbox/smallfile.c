#include "sandbox/smallfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

#define LOCK_RETRY_MS 2

sb_path sb_path_of(const char *format, ...)
{
    sb_path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        path.text[0] = 0;
    va_end(arguments);
    return path;
}

int sb_smallfile_read(const char *folder, const char *name, char *out, size_t size)
{
    out[0] = 0;
    SB_TREE_FD fd = open(sb_path_of("%s/%s", folder, name).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    for (size_t used = 0; used < size - 1;) {
        ssize_t got = read(fd, out + used, size - 1 - used);
        if (got <= 0)
            return got < 0 ? -errno : 0;
        used += (size_t)got;
        out[used] = 0;
    }
    return 0;
}

int sb_smallfile_set(const char *folder, const char *name, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    SB_TREE_FD fd = open(sb_path_of("%s/%s", folder, name).text, O_WRONLY | O_TRUNC | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

static int write_json(const char *path, const json_t *value, bool durable)
{
    SB_TREE_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    char *text = fd < 0 ? NULL : json_dumps(value, JSON_COMPACT);
    if (!text)
        return fd < 0 ? -errno : -ENOMEM;
    int result = dprintf(fd, "%s\n", text) < 0 || (durable && fsync(fd) < 0) ? -errno : 0;
    free(text);
    return result;
}

int sb_smallfile_store(const char *folder, const char *name, const json_t *value, bool durable)
{
    sb_path draft = sb_path_of("%s/%s.new", folder, name);
    int result = write_json(draft.text, value, durable);
    if (result == 0 && rename(draft.text, sb_path_of("%s/%s", folder, name).text) < 0)
        result = -errno;
    return result == 0 && durable ? sb_path_sync(folder) : result;
}

int sb_smallfile_load(const char *folder, const char *name, int newest_format, json_t **out)
{
    FILE *file = fopen(sb_path_of("%s/%s", folder, name).text, "re");
    if (!file)
        return -errno;
    json_auto_t *value = json_loadf(file, 0, NULL);
    fclose(file);
    json_int_t format = json_integer_value(json_object_get(value, "format"));
    if (format < 1 || format > newest_format)
        return format < 1 ? -EBADMSG : -EPROTO;
    *out = json_incref(value);
    return 0;
}

const char *sb_json_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

int sb_path_sync(const char *path)
{
    SB_TREE_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

int sb_path_lock(const char *path, int flags, int limit_ms)
{
    int fd = open(path, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    for (int waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited_ms += LOCK_RETRY_MS) {
        if (errno != EWOULDBLOCK || waited_ms >= limit_ms) {
            int result = -errno;
            close(fd);
            return result;
        }
        usleep(LOCK_RETRY_MS * 1000);
    }
    return fd;
}
