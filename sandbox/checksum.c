#include "sandbox/checksum.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "sandbox/image/tree.h"

#define BLOCK_BYTES (64 << 10)

typedef struct {
    bool reads_files;
    json_t *linked; /* By inode: the hash of a file with several names, which is read once. */
    char block[BLOCK_BYTES];
} walk;

static sb_checksum in_hexadecimal(XXH128_hash_t hash)
{
    sb_checksum sum;
    snprintf(sum.text, sizeof sum.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return sum;
}

sb_checksum sb_checksum_bytes(const void *bytes, size_t size)
{
    return in_hexadecimal(XXH3_128bits(bytes, size));
}

static void append(XXH128_hash_t *hash, uint64_t label, XXH128_hash_t part)
{
    const uint64_t words[] = {hash->high64, hash->low64, label, part.high64, part.low64};
    *hash = XXH3_128bits(words, sizeof words);
}

static bool is_all_zeros(const char *bytes, size_t size)
{
    return bytes[0] == 0 && !memcmp(bytes, bytes + 1, size - 1);
}

/* Blocks of zeros are left out, so a hole need not be read. */
static int hash_content(walk *self, int fd, off_t size, XXH128_hash_t *hash)
{
    append(hash, (uint64_t)size, (XXH128_hash_t){0});
    for (off_t start = 0; start < size; start += BLOCK_BYTES) {
        if ((start = lseek(fd, start, SEEK_DATA)) < 0)
            return errno == ENXIO ? 0 : -errno;
        start -= start % BLOCK_BYTES;
        size_t wanted = (size_t)(size - start < BLOCK_BYTES ? size - start : BLOCK_BYTES);
        ssize_t got = pread(fd, self->block, wanted, start);
        if (got != (ssize_t)wanted)
            return got < 0 ? -errno : -EIO;
        if (!is_all_zeros(self->block, wanted))
            append(hash, (uint64_t)start, XXH3_128bits(self->block, wanted));
    }
    return 0;
}

static int hash_file(walk *self, int fd, const struct stat *status, XXH128_hash_t *hash)
{
    char inode[48];
    snprintf(inode, sizeof inode, "%ju:%ju", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    const char *known = json_string_value(json_object_get(self->linked, inode));
    if (known) {
        memcpy(hash, known, sizeof *hash);
        return 0;
    }
    int result = hash_content(self, fd, status->st_size, hash);
    if (status->st_nlink > 1)
        json_object_set_new(self->linked, inode, json_stringn_nocheck((char *)hash, sizeof *hash));
    return result;
}

static int hash_entry(walk *self, int folder, const char *name, int depth, mode_t *mode,
                      XXH128_hash_t *hash);

static int hash_folder(walk *self, int folder, int depth, XXH128_hash_t *hash)
{
    SB_TREE_NAMES names = {0};
    int result = depth > SB_TREE_MAX_DEPTH ? -ENAMETOOLONG : sb_tree_list(folder, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        mode_t mode = 0;
        XXH128_hash_t below = {0};
        result = hash_entry(self, folder, names.items[i], depth + 1, &mode, &below);
        append(hash, mode, XXH3_128bits(names.items[i], strlen(names.items[i])));
        append(hash, 0, below);
    }
    return result;
}

static int hash_entry(walk *self, int folder, const char *name, int depth, mode_t *mode,
                      XXH128_hash_t *hash)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    *mode = status.st_mode;
    if (S_ISLNK(*mode)) {
        ssize_t size = readlinkat(folder, name, self->block, PATH_MAX);
        if (size < 0)
            return -errno;
        *hash = XXH3_128bits(self->block, (size_t)size);
    }
    if (S_ISREG(*mode) && !self->reads_files) {
        const int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec};
        *hash = XXH3_128bits(facts, sizeof facts);
        return 0;
    }
    if (!S_ISREG(*mode) && !S_ISDIR(*mode))
        return 0;
    SB_TREE_FD fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    return S_ISDIR(*mode) ? hash_folder(self, fd, depth, hash) : hash_file(self, fd, &status, hash);
}

static int checksum(int folder, const char *name, bool reads_files, sb_checksum *out)
{
    json_auto_t *linked = json_object();
    walk self = {.reads_files = reads_files, .linked = linked};
    mode_t mode;
    XXH128_hash_t hash = {0};
    int result = linked ? hash_entry(&self, folder, name, 0, &mode, &hash) : -ENOMEM;
    if (result == 0)
        *out = in_hexadecimal(hash);
    return result;
}

int sb_checksum_entry(int folder, const char *name, sb_checksum *out)
{
    return checksum(folder, name, true, out);
}

int sb_checksum_metadata(int folder, const char *name, sb_checksum *out)
{
    return checksum(folder, name, false, out);
}
