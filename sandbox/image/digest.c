#include "sandbox/image/digest.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

typedef struct {
    crypto_hash_sha256_state hash;
    uint64_t size_bytes;
} walk;

static int add_content(crypto_hash_sha256_state *hash, int fd)
{
    unsigned char block[32 << 10];
    ssize_t size;
    for (off_t offset = 0; (size = pread(fd, block, sizeof block, offset)) > 0; offset += size)
        crypto_hash_sha256_update(hash, block, (uint64_t)size);
    return size < 0 ? -errno : 0;
}

static void finish(crypto_hash_sha256_state *hash, char out[65])
{
    unsigned char digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256_final(hash, digest);
    sodium_bin2hex(out, 65, digest, sizeof digest);
}

int sb_digest_file(int fd, char out[65])
{
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    int result = add_content(&hash, fd);
    if (result == 0)
        finish(&hash, out);
    return result;
}

/* Every field starts with its kind and length, so no two trees give the same bytes. */
static void add_header(walk *state, unsigned char kind, uint64_t length)
{
    length = htole64(length);
    crypto_hash_sha256_update(&state->hash, &kind, 1);
    crypto_hash_sha256_update(&state->hash, (const unsigned char *)&length, sizeof length);
}

static void add_text(walk *state, unsigned char kind, const char *text)
{
    add_header(state, kind, strlen(text));
    crypto_hash_sha256_update(&state->hash, (const unsigned char *)text, strlen(text));
}

static int add_link(walk *state, int folder_fd, const char *name)
{
    char target[PATH_MAX + 1] = "";
    if (readlinkat(folder_fd, name, target, PATH_MAX) < 0)
        return -errno;
    add_text(state, 'l', target);
    return 0;
}

static int add_folder(walk *state, int folder_fd);

static int add_entry(walk *state, int folder_fd, const char *name)
{
    struct stat status;
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    add_text(state, 'n', name);
    if (S_ISLNK(status.st_mode))
        return add_link(state, folder_fd, name);
    SB_TREE_FD fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return add_folder(state, fd);
    add_header(state, status.st_mode & S_IXUSR ? 'x' : 'f', (uint64_t)status.st_size);
    state->size_bytes += (uint64_t)status.st_size;
    return add_content(&state->hash, fd);
}

static int add_folder(walk *state, int folder_fd)
{
    SB_TREE_NAMES names = {0};
    int result = sb_tree_list(folder_fd, &names);
    add_header(state, 'd', names.count);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = add_entry(state, folder_fd, names.items[i]);
    return result;
}

int sb_digest_image(int root_fd, const json_t *env, char out[65], uint64_t *size_bytes)
{
    walk state = {0};
    crypto_hash_sha256_init(&state.hash);
    char *text = json_dumps(env, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return -ENOMEM;
    add_text(&state, 'e', text);
    free(text);
    int result = add_folder(&state, root_fd);
    if (result < 0)
        return result;
    finish(&state.hash, out);
    *size_bytes = state.size_bytes;
    return 0;
}
