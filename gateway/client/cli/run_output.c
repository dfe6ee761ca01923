#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/client/cli/run.h"
#include "sandbox/image/tree.h"

#define COPY_BYTES ((size_t)64 << 20)

static int open_partial(gw_run_output *output, const struct stat *old)
{
    char id[KP_UUID_SIZE];
    kp_uuid_make(id);
    const char *slash = strrchr(output->path, '/');
    int folder_size = slash ? (int)(slash + 1 - output->path) : 0;
    snprintf(output->partial, sizeof output->partial, "%.*s.cellgate-%s", folder_size, output->path,
             id);
    return open(output->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                old ? old->st_mode & ACCESSPERMS : DEFFILEMODE);
}

bool gw_run_output_open(gw_run_output *output, const char *path, gw_error *error)
{
    *output = (gw_run_output){.fd = -1};
    struct stat old;
    /* A link stays, and the file that it names is replaced. */
    if (!realpath(path, output->path))
        snprintf(output->path, sizeof output->path, "%s", path);
    if (!strcmp(path, "-"))
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    else if (stat(path, &old) < 0)
        output->fd = errno == ENOENT && *path ? open_partial(output, NULL) : -1;
    else if (S_ISREG(old.st_mode))
        output->fd = access(path, W_OK) == 0 ? open_partial(output, &old) : -1;
    else
        output->fd = open(path, O_WRONLY | O_CLOEXEC);
    return output->fd >= 0 || gw_fail(error, 400, "io_error", "cannot write %s: %m", path);
}

bool gw_run_output_is_input(const gw_run_output *output, const char *input)
{
    struct stat read, written;
    return *output->partial && stat(output->path, &written) == 0 &&
           (strcmp(input, "-") ? stat(input, &read) : fstat(STDIN_FILENO, &read)) == 0 &&
           read.st_dev == written.st_dev && read.st_ino == written.st_ino;
}

static int create_backup(gw_run_output *output, bool numbered, mode_t mode)
{
    snprintf(output->backup, sizeof output->backup, "%s~", output->path);
    if (!numbered && unlink(output->backup) < 0 && errno != ENOENT)
        return -1;
    for (unsigned number = 1;; number++) {
        if (numbered)
            snprintf(output->backup, sizeof output->backup, "%s.~%u~", output->path, number);
        int fd = open(output->backup, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (fd >= 0 || errno != EEXIST || !numbered)
            return fd;
    }
}

bool gw_run_output_back_up(gw_run_output *output, bool numbered, gw_error *error)
{
    struct stat old;
    SB_TREE_FD from = open(output->path, O_RDONLY | O_CLOEXEC);
    SB_TREE_FD to = from >= 0 && fstat(from, &old) == 0
                        ? create_backup(output, numbered, old.st_mode & ACCESSPERMS)
                        : -1;
    ssize_t size = to < 0 ? -1 : 1;
    while (size > 0)
        size = sendfile(to, from, NULL, COPY_BYTES);
    if (size == 0 && fsync(to) == 0)
        return true;
    gw_fail(error, 500, "io_error", "cannot back up %s, so it is left as it was: %m", output->path);
    if (to >= 0)
        unlink(output->backup);
    *output->backup = '\0';
    return false;
}

static bool write_all(int fd, kp_span bytes)
{
    for (ssize_t size; bytes.size; bytes = kp_span_slice(bytes, (size_t)size, bytes.size)) {
        while ((size = write(fd, bytes.data, bytes.size)) < 0)
            if (errno != EINTR)
                return false;
    }
    return true;
}

bool gw_run_output_save(gw_run_output *output, kp_span notebook, gw_error *error)
{
    kp_buffer_auto file = {.limit = GW_REMOTE_MAX_ANSWER_BYTES};
    nb_file_write(notebook, &file);
    errno = ENOMEM;
    if (file.status || !write_all(output->fd, kp_buffer_span(&file)) ||
        (*output->partial && (fsync(output->fd) < 0 || rename(output->partial, output->path) < 0)))
        return gw_fail(error, 500, "io_error", "cannot write %s: %m", output->path);
    *output->partial = '\0';
    return true;
}

void gw_run_output_close(gw_run_output *output)
{
    if (output->fd < 0)
        return;
    close(output->fd);
    if (*output->partial)
        unlink(output->partial);
    output->fd = -1;
}
