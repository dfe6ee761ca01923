#include "sandbox/image/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

#define BLOCK_BYTES (64 << 10)
#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

/* An entry's name without empty and "." parts. The root itself has an empty leaf. */
typedef struct {
    char parent[PATH_MAX];
    char leaf[NAME_MAX + 1];
} place;

typedef int visitor(const sb_unpacker *unpacker, struct archive *archive,
                    struct archive_entry *entry, const place *at);

static int parse_place(const char *path, place *out)
{
    if (!path)
        return -EINVAL;
    if (strlen(path) >= sizeof out->parent)
        return -ENAMETOOLONG;
    char *parent_end = out->parent;
    *out->parent = *out->leaf = '\0';
    for (size_t size = 0; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        if (size > NAME_MAX)
            return -ENAMETOOLONG;
        if (size == 2 && path[0] == '.' && path[1] == '.')
            return -EXDEV;
        if (size == 1 && path[0] == '.')
            continue;
        if (*out->leaf)
            parent_end = stpcpy(stpcpy(parent_end, out->leaf), "/");
        *(char *)mempcpy(out->leaf, path, size) = '\0';
    }
    return 0;
}

static bool is_whiteout(const char *name)
{
    return strncmp(name, WHITEOUT, strlen(WHITEOUT)) == 0;
}

static int copy_content(struct archive *archive, int fd, int64_t size)
{
    const void *block;
    size_t length;
    la_int64_t offset;
    int status;
    while ((status = archive_read_data_block(archive, &block, &length, &offset)) == ARCHIVE_OK) {
        /* Only the declared size was counted against the limit. */
        if (offset < 0 || offset > size || length > (uint64_t)(size - offset))
            return -EBADMSG;
        for (size_t done = 0; done < length;) {
            ssize_t written =
                pwrite(fd, (const char *)block + done, length - done, offset + (off_t)done);
            if (written < 0)
                return -errno;
            done += (size_t)written;
        }
    }
    if (status != ARCHIVE_EOF)
        return -EBADMSG;
    return ftruncate(fd, size) < 0 ? -errno : 0;
}

static int make_file(struct archive *archive, struct archive_entry *entry, int folder_fd,
                     const char *name)
{
    SB_TREE_FD fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int result = copy_content(archive, fd, archive_entry_size(entry));
    if (result < 0)
        return result;
    /* Python trusts its byte code only while the source keeps its time. */
    struct timespec time = {.tv_sec = archive_entry_mtime(entry)};
    if (fchmod(fd, archive_entry_perm(entry) & 0111 ? 0755 : 0644) < 0 ||
        futimens(fd, (struct timespec[]){time, time}) < 0)
        return -errno;
    return 0;
}

/* Returns the descriptor of the folder that holds a hard link's target. */
static int find_target(int root_fd, struct archive_entry *entry, place *out)
{
    int result = parse_place(archive_entry_hardlink(entry), out);
    return result < 0 ? result : sb_tree_open_folder(root_fd, out->parent);
}

static int make_hard_link(int root_fd, struct archive_entry *entry, int folder_fd, const char *name)
{
    place target;
    SB_TREE_FD target_folder = find_target(root_fd, entry, &target);
    if (target_folder < 0)
        return target_folder;
    /* Without AT_SYMLINK_FOLLOW, a target that is a symbolic link is linked and not followed. */
    return linkat(target_folder, target.leaf, folder_fd, name, 0) < 0 ? -errno : 0;
}

static int make_folder(int root_fd, const place *at)
{
    char path[sizeof *at];
    stpcpy(stpcpy(path, at->parent), at->leaf);
    SB_TREE_FD fd = sb_tree_make_folders(root_fd, path);
    return fd < 0 ? fd : 0;
}

static int place_entry(const sb_unpacker *unpacker, struct archive *archive,
                       struct archive_entry *entry, const place *at)
{
    if (!*at->leaf || is_whiteout(at->parent))
        return 0;
    SB_TREE_FD folder = sb_tree_make_folders(unpacker->root_fd, at->parent);
    if (folder < 0 || is_whiteout(at->leaf))
        return folder < 0 ? folder : 0;
    mode_t type = archive_entry_filetype(entry);
    struct stat old;
    if (fstatat(folder, at->leaf, &old, AT_SYMLINK_NOFOLLOW) == 0) {
        if (type == AE_IFDIR && S_ISDIR(old.st_mode))
            return 0;
        /* Writing into the old entry would follow its link, or change its other names. */
        int result = sb_tree_remove(folder, at->leaf);
        if (result < 0)
            return result;
    }
    if (archive_entry_hardlink(entry))
        return make_hard_link(unpacker->root_fd, entry, folder, at->leaf);
    if (type == AE_IFREG)
        return make_file(archive, entry, folder, at->leaf);
    if (type == AE_IFDIR)
        return make_folder(unpacker->root_fd, at);
    if (type != AE_IFLNK)
        return 0;
    const char *target = archive_entry_symlink(entry);
    return symlinkat(target ? target : "", folder, at->leaf) < 0 ? -errno : 0;
}

static int apply_whiteout(const sb_unpacker *unpacker, struct archive *archive,
                          struct archive_entry *entry, const place *at)
{
    (void)archive;
    (void)entry;
    if (!is_whiteout(at->leaf))
        return 0;
    /* A lower layer's link at this path is about to be replaced; its target is not meant. */
    SB_TREE_FD folder = sb_tree_open_folder_without_links(unpacker->root_fd, at->parent);
    if (folder < 0)
        return folder == -ENOENT || folder == -ELOOP || folder == -ENOTDIR ? 0 : folder;
    if (!strcmp(at->leaf, OPAQUE_WHITEOUT))
        return sb_tree_empty(folder);
    return sb_tree_remove(folder, at->leaf + strlen(WHITEOUT));
}

/* A hard link costs the size of its target, since the image's id reads every name's content. */
static uint64_t linked_bytes(int root_fd, struct archive_entry *entry)
{
    if (!archive_entry_hardlink(entry))
        return 0;
    place target;
    struct stat status;
    SB_TREE_FD folder = find_target(root_fd, entry, &target);
    if (folder < 0 || fstatat(folder, target.leaf, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    return (uint64_t)status.st_size;
}

static int fail_too_large(sb_image_job *job)
{
    return sb_image_job_fail(job, -EFBIG,
                             "the image unpacks to more than %" PRIu64
                             " MB; raise --max-size-mb if that is expected",
                             job->max_bytes >> 20);
}

static int count_entry(sb_unpacker *unpacker, struct archive_entry *entry, const place *at)
{
    sb_image_job *job = unpacker->job;
    uint64_t sizes[] = {(uint64_t)archive_entry_size(entry),
                        linked_bytes(unpacker->root_fd, entry)};
    for (size_t i = 0; i < 2; i++) {
        if (sizes[i] > job->max_bytes - unpacker->bytes)
            return fail_too_large(job);
        unpacker->bytes += sizes[i];
    }
    unpacker->entries++;
    /* Folders that an entry only implies take room too. */
    SB_TREE_FD parent = sb_tree_open_folder(unpacker->root_fd, at->parent);
    for (const char *rest = at->parent; parent < 0 && *rest; rest++)
        unpacker->entries += *rest == '/';
    if (unpacker->entries > job->max_entries)
        return sb_image_job_fail(job, -EFBIG, "the image has more than %" PRIu64 " entries",
                                 job->max_entries);
    return 0;
}

static int fail_damaged(sb_image_job *job, struct archive *archive)
{
    const char *reason = archive ? archive_error_string(archive) : NULL;
    return sb_image_job_fail(job, -EBADMSG, "not a tar archive, or a damaged one: %s",
                             reason ? reason : "unreadable data");
}

static int fail_entry(sb_image_job *job, struct archive_entry *entry, int error)
{
    const char *name = archive_entry_pathname(entry);
    return sb_image_job_fail(job, error, "cannot unpack \"%.300s\": %s", name ? name : "",
                             error == -EXDEV ? "a path with \"..\" is not allowed"
                                             : strerror(-error));
}

static void close_archive(struct archive **archive)
{
    archive_read_free(*archive);
}

static int open_archive(int fd, int (*support_format)(struct archive *), struct archive **out)
{
    struct archive *archive = *out = archive_read_new();
    if (!archive)
        return ARCHIVE_FATAL;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_empty(archive);
    support_format(archive);
    return archive_read_open_fd(archive, fd, BLOCK_BYTES);
}

static int visit_entries(sb_unpacker *unpacker, int fd, visitor *visit)
{
    __attribute__((cleanup(close_archive))) struct archive *archive = NULL;
    if (open_archive(fd, archive_read_support_format_tar, &archive) != ARCHIVE_OK)
        return fail_damaged(unpacker->job, archive);
    struct archive_entry *entry;
    int status;
    /* A warning is about a name outside the locale's character set, whose bytes are kept. */
    while ((status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN) {
        place at;
        int result = parse_place(archive_entry_pathname(entry), &at);
        if (result < 0)
            return fail_entry(unpacker->job, entry, result);
        if ((result = count_entry(unpacker, entry, &at)) < 0)
            return result;
        if ((result = visit(unpacker, archive, entry, &at)) < 0)
            return result == -EBADMSG ? fail_damaged(unpacker->job, archive)
                                      : fail_entry(unpacker->job, entry, result);
    }
    return status == ARCHIVE_EOF ? 0 : fail_damaged(unpacker->job, archive);
}

int sb_unpack_files(sb_unpacker *unpacker, int fd)
{
    return visit_entries(unpacker, fd, place_entry);
}

int sb_unpack_whiteouts(const sb_unpacker *unpacker, int fd)
{
    /* This pass is bounded by the limits without using them up. */
    sb_unpacker scratch = *unpacker;
    return visit_entries(&scratch, fd, apply_whiteout);
}

int sb_unpack_diff_id(sb_image_job *job, int fd, char out[65])
{
    __attribute__((cleanup(close_archive))) struct archive *archive = NULL;
    struct archive_entry *entry;
    if (open_archive(fd, archive_read_support_format_raw, &archive) != ARCHIVE_OK ||
        archive_read_next_header(archive, &entry) != ARCHIVE_OK)
        return fail_damaged(job, archive);
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    unsigned char block[BLOCK_BYTES], digest[crypto_hash_sha256_BYTES];
    la_ssize_t size;
    for (uint64_t total = 0; (size = archive_read_data(archive, block, sizeof block)) > 0;) {
        if ((total += (uint64_t)size) > job->max_bytes)
            return fail_too_large(job);
        crypto_hash_sha256_update(&hash, block, (uint64_t)size);
    }
    if (size < 0)
        return fail_damaged(job, archive);
    crypto_hash_sha256_final(&hash, digest);
    sodium_bin2hex(out, 65, digest, sizeof digest);
    return 0;
}
