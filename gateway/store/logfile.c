#include "gateway/store/logfile.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "sandbox/image/tree.h"

int gw_logfile_create(gw_logfile *file, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    *file = (gw_logfile){.fd = fd};
    return 0;
}

void gw_logfile_close(gw_logfile *file)
{
    if (file->fd >= 0)
        close(file->fd);
    *file = GW_LOGFILE_CLOSED;
}

int gw_logfile_append(gw_logfile *file, kp_span record)
{
    uint64_t header[] = {htole64(record.size), htole64(XXH3_64bits(record.data, record.size))};
    struct iovec parts[] = {{header, sizeof header}, {(void *)record.data, record.size}};
    ssize_t written = pwritev(file->fd, parts, 2, file->size);
    if (written == (ssize_t)(sizeof header + record.size)) {
        file->size += written;
        return 0;
    }
    /* A write to a file is short only when there is no room for the rest. */
    int result = written < 0 ? -errno : -ENOSPC;
    return ftruncate(file->fd, file->size) < 0 ? -errno : result;
}

int gw_logfile_clear(gw_logfile *file)
{
    if (file->size && ftruncate(file->fd, 0) < 0)
        return -errno;
    file->size = 0;
    return 0;
}

static bool next_record(kp_serial *file, kp_serial *record)
{
    uint64_t size = kp_serial_number(file), hash = kp_serial_number(file);
    if (file->failed || size > file->rest.size || XXH3_64bits(file->rest.data, size) != hash)
        return false;
    *record = (kp_serial){.rest = {file->rest.data, size}};
    file->rest = (kp_span){file->rest.data + size, file->rest.size - size};
    return true;
}

int gw_logfile_read(const char *path, bool (*take)(void *context, kp_serial *record), void *context)
{
    struct stat status;
    SB_TREE_FD fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    size_t size = (size_t)status.st_size;
    if (!size)
        return 0;
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    kp_serial file = {.rest = {data, size}}, record;
    while (next_record(&file, &record) && take(context, &record))
        continue;
    munmap(data, size);
    return 0;
}
