#include "sandbox/launcher/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <xxhash.h>

#include "sandbox/checksum.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

#define VERIFIED_SLOTS 4096

/* A key replaces the one in its slot, whose file is then read once more. */
struct sb_verified {
    _Atomic uint64_t keys[VERIFIED_SLOTS];
};

sb_verified *sb_verified_new(void)
{
    void *memory =
        mmap(NULL, sizeof(sb_verified), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int checksum_members(json_t *manifest, sb_checksum *out)
{
    json_auto_t *others = json_copy(manifest);
    json_object_del(others, "checksum");
    char *text = json_dumps(others, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return -ENOMEM;
    *out = sb_checksum_bytes(text, strlen(text));
    free(text);
    return 0;
}

static int add_checksums(const char *path, json_t *manifest)
{
    SB_TREE_NAMES names = {0};
    SB_TREE_FD folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_auto_t *sums = json_object();
    sb_checksum sum;
    int result = folder < 0 ? -errno : sb_tree_list(folder, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        result = sb_checksum_entry(folder, names.items[i], &sum);
        if (result == 0 && json_object_set_new(sums, names.items[i], json_string(sum.text)) < 0)
            result = -ENOMEM;
    }
    if (result == 0 && json_object_set(manifest, "checksums", sums) < 0)
        result = -ENOMEM;
    if (result < 0 || (result = checksum_members(manifest, &sum)) < 0)
        return result;
    return json_object_set_new(manifest, "checksum", json_string(sum.text)) < 0 ? -ENOMEM : 0;
}

int sb_manifest_store(const char *id, json_t *manifest, bool durable)
{
    sb_path folder = sb_path_of("snapshots/%s", id);
    json_object_set_new(manifest, "format", json_integer(SB_SNAPSHOT_FORMAT));
    int result = add_checksums(folder.text, manifest);
    if (result == 0)
        result = sb_smallfile_store(folder.text, "manifest.json", manifest, durable);
    return result == 0 && durable ? sb_path_sync("snapshots") : result;
}

/* Damage to one of the two names does not make the manifest pass for one without checksums. */
static int check_members(json_t *manifest)
{
    if (!json_object_get(manifest, "checksum") && !json_object_get(manifest, "checksums"))
        return 0;
    sb_checksum sum;
    int result = checksum_members(manifest, &sum);
    if (result < 0)
        return result;
    return strcmp(sum.text, sb_json_text(manifest, "checksum")) != 0 ? -EBADMSG : 0;
}

int sb_manifest_load(const char *id, json_t **out, sb_error *error)
{
    sb_path folder = sb_path_of("snapshots/%s", id);
    json_auto_t *manifest = NULL;
    /* The checksum comes first, because the format's number may be what is damaged. */
    int result = sb_smallfile_load(folder.text, "manifest.json", INT_MAX, &manifest);
    if (result == 0)
        result = check_members(manifest);
    if (result == 0 && json_integer_value(json_object_get(manifest, "format")) > SB_SNAPSHOT_FORMAT)
        return sb_fail(error, -EPROTO,
                       "the snapshot was made by a newer cellgate: upgrade this one");
    if (result == 0 && (!json_object_size(json_object_get(manifest, "files")) ||
                        !json_object_size(json_object_get(manifest, "origin"))))
        result = -EBADMSG;
    if (result == -ENOENT || result == -EBADMSG || result == -EPROTO)
        return sb_fail(error, -EBADMSG, "the snapshot's manifest is missing or damaged");
    if (result < 0)
        return sb_fail_call(error, result, "cannot read %s", folder.text);
    *out = json_incref(manifest);
    return 0;
}

static int check_content(sb_verified *verified, const char *path, const char *expected)
{
    sb_checksum metadata, content;
    int result = sb_checksum_metadata(AT_FDCWD, path, &metadata);
    if (result < 0)
        return result;
    sb_path facts =
        sb_path_of("%s %s %lld", metadata.text, expected, (long long)time(NULL) / SB_RECHECK_S);
    uint64_t key = XXH3_64bits(facts.text, strlen(facts.text));
    if (verified && verified->keys[key % VERIFIED_SLOTS] == key)
        return 0;
    if ((result = sb_checksum_entry(AT_FDCWD, path, &content)) < 0)
        return result;
    if (strcmp(content.text, expected) != 0)
        return -EBADMSG;
    if (verified)
        verified->keys[key % VERIFIED_SLOTS] = key;
    return 0;
}

/* A failure to read may pass, so it does not count as damage. */
static int check_entry(sb_verified *verified, const char *id, const json_t *manifest,
                       const char *name, sb_error *error)
{
    sb_path path = sb_path_of("snapshots/%s/%s", id, name);
    const json_t *size = json_object_get(json_object_get(manifest, "files"), name);
    const json_t *sums = json_object_get(manifest, "checksums");
    struct stat status;
    int result = stat(path.text, &status) < 0 ? -errno : 0;
    if (result == 0 &&
        (size ? status.st_size != json_integer_value(size) : !S_ISDIR(status.st_mode)))
        result = -EBADMSG;
    if (result == 0 && sums)
        result = check_content(verified, path.text, sb_json_text(sums, name));
    if (result == -ENOENT || result == -EBADMSG)
        return sb_fail(error, -EBADMSG, "the snapshot's %s is missing or damaged", name);
    return result < 0 ? sb_fail_call(error, result, "cannot read %s", path.text) : 0;
}

int sb_manifest_check_memory(sb_verified *verified, const char *id, const json_t *manifest,
                             sb_error *error)
{
    json_t *files = json_object_get(manifest, "files");
    int result = 0;
    for (void *file = json_object_iter(files); result == 0 && file;
         file = json_object_iter_next(files, file))
        result = check_entry(verified, id, manifest, json_object_iter_key(file), error);
    return result;
}

int sb_manifest_check_workspace(sb_verified *verified, const char *id, const json_t *manifest,
                                sb_error *error)
{
    return check_entry(verified, id, manifest, "workspace", error);
}
