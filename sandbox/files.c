#include "sandbox/files.h"

#include <errno.h>
#include <unistd.h>

static ssize_t read_fully(int fd, char *out, size_t size, int64_t offset)
{
    size_t total = 0;
    while (total < size) {
        ssize_t got = pread(fd, out + total, size - total, offset + (int64_t)total);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -errno;
        total += got < 0 ? 0 : (size_t)got;
    }
    return (ssize_t)total;
}

static int open_file(sb_files *files, const sb_files_call *call)
{
    int fd = files->fd < 0 ? sb_workspace_open(files->root, call->path, call->file) : -EBADF;
    if (fd < 0)
        return fd;
    files->fd = fd;
    return 0;
}

static int close_all(sb_files *files)
{
    if (files->fd >= 0)
        close(files->fd); /* If the file was removed meanwhile, this frees all of it. */
    files->fd = -1;
    sb_upload_close(&files->upload);
    return 0;
}

ssize_t sb_files_perform(sb_files *files, const sb_files_call *call)
{
    int root = files->root;
    bool uploading = files->upload.fd >= 0;
    switch (call->operation) {
    case SB_FILES_STAT:
        return sb_workspace_stat(root, call->path, call->file);
    case SB_FILES_LIST:
        return sb_workspace_list(root, call->path, call->other, (size_t)call->number,
                                 call->listing);
    case SB_FILES_MAKE_FOLDER:
        return sb_workspace_make_folder(root, call->path, call->file);
    case SB_FILES_RENAME:
        return call->other ? sb_workspace_rename(root, call->path, call->other, call->file)
                           : -EINVAL;
    case SB_FILES_REMOVE:
        return sb_workspace_remove(root, call->path, call->number != 0);
    case SB_FILES_OPEN:
        return open_file(files, call);
    case SB_FILES_READ:
        return read_fully(files->fd, call->data, call->size, call->number);
    case SB_FILES_CREATE:
        return uploading ? -EBADF : sb_upload_open(root, call->path, call->number, &files->upload);
    case SB_FILES_WRITE:
        return sb_upload_write(&files->upload, call->data, call->size);
    case SB_FILES_COMMIT:
        return uploading ? sb_upload_commit(&files->upload, root, call->path, call->file) : -EBADF;
    case SB_FILES_CLOSE:
        return close_all(files);
    default:
        return -ENOSYS;
    }
}
