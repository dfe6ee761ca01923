#include "gateway/access/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/store/disk.h"

#define PREFIX "e2b_" /* Some E2B SDKs refuse any key but this and lower-case hexadecimal. */
#define DRAFT_FILE GW_TOKEN_FILE ".new"
#define MAX_FILE_BYTES 1024

void gw_secret_random_hex(char *out, size_t size)
{
    randombytes_buf(out, size - 1);
    for (size_t i = 0; i < size - 1; i++)
        out[i] = "0123456789abcdef"[out[i] & 15];
    out[size - 1] = '\0';
}

void gw_secret_make(char out[GW_TOKEN_SIZE])
{
    strcpy(out, PREFIX);
    gw_secret_random_hex(out + strlen(PREFIX), GW_TOKEN_SIZE - strlen(PREFIX));
}

void gw_secret_digest(const char *token, const char *salt, char out[GW_DIGEST_SIZE])
{
    unsigned char hash[GW_DIGEST_SIZE / 2];
    crypto_generichash_blake2b(hash, sizeof hash, (const unsigned char *)token, strlen(token),
                               (const unsigned char *)salt, strlen(salt));
    sodium_bin2hex(out, GW_DIGEST_SIZE, hash, sizeof hash);
}

static char *generate(gw_error *error)
{
    char token[GW_TOKEN_SIZE];
    gw_secret_make(token);
    int fd = open(DRAFT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    bool kept = fd >= 0 && dprintf(fd, "%s\n", token) == GW_TOKEN_SIZE && fsync(fd) == 0 &&
                rename(DRAFT_FILE, GW_TOKEN_FILE) == 0;
    if (!kept)
        gw_fail_disk(error, GW_TOKEN_FILE, errno);
    if (fd >= 0)
        close(fd);
    char *copy = kept ? gw_copy_text(token) : NULL;
    sodium_memzero(token, sizeof token);
    return copy;
}

/* An editor may have added a byte order mark and a line break. */
static char *trim(char *text, size_t size)
{
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    text[size] = '\0';
    size_t start = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    for (size_t i = start; i < size; i++)
        if (!isgraph((unsigned char)text[i]))
            return NULL;
    return start < size ? text + start : NULL;
}

char *gw_secret_keep(gw_error *error)
{
    int fd = open(GW_TOKEN_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT)
        return generate(error);
    char text[MAX_FILE_BYTES + 1];
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text);
    char *token = size < 0 || size > MAX_FILE_BYTES ? NULL : gw_copy_text(trim(text, (size_t)size));
    if (size < 0)
        gw_fail_disk(error, GW_TOKEN_FILE, errno);
    else if (!token)
        gw_fail(error, 500, "storage_failed",
                "gateway/" GW_TOKEN_FILE " in the state folder does not hold one token. Delete "
                "the file to get a new one, or pass --token.");
    if (fd >= 0)
        close(fd);
    sodium_memzero(text, sizeof text);
    return token;
}
