#include "sandbox/assets.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/embed.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

extern const sb_embedded_file sb_asset_files[];

static void hash_assets(char id[SB_ASSETS_ID_SIZE])
{
    crypto_generichash_state state;
    unsigned char digest[crypto_generichash_BYTES];
    crypto_generichash_init(&state, NULL, 0, sizeof digest);
    for (const sb_embedded_file *file = sb_asset_files; file->name; file++) {
        size_t size = (size_t)(file->end - file->start);
        crypto_generichash_update(&state, (const void *)file->name, strlen(file->name) + 1);
        crypto_generichash_update(&state, (const void *)&size, sizeof size);
        crypto_generichash_update(&state, (const void *)file->start, size);
    }
    crypto_generichash_final(&state, digest, sizeof digest);
    sodium_bin2hex(id, SB_ASSETS_ID_SIZE, digest, sizeof digest);
}

static int write_asset(int root, const sb_embedded_file *file)
{
    const char *slash = strrchr(file->name, '/'), *name = slash ? slash + 1 : file->name;
    sb_path parent = sb_path_of("./%.*s", (int)(name - file->name), file->name);
    SB_TREE_FD folder = sb_tree_make_folders(root, parent.text);
    int result = folder < 0
                     ? folder
                     : sb_tree_write(folder, name, file->start, (size_t)(file->end - file->start));
    return result == 0 && fchmodat(folder, name, 0755, 0) < 0 ? -errno : result;
}

int sb_assets_write(int folder)
{
    int result = 0;
    for (const sb_embedded_file *file = sb_asset_files; result == 0 && file->name; file++)
        result = write_asset(folder, file);
    return result;
}

static int write_assets(const char *id)
{
    SB_TREE_FD all = open("assets", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = all < 0 ? -errno : sb_tree_remove(all, "new");
    SB_TREE_FD draft = result < 0 ? result : sb_tree_make_folders(all, "new");
    result = draft < 0 ? draft : sb_assets_write(draft);
    for (const sb_embedded_file *file = sb_asset_files; result == 0 && file->name; file++)
        result = sb_path_sync(sb_path_of("assets/new/%s", file->name).text);
    return result == 0 && renameat(all, "new", all, id) < 0 ? -errno : result;
}

int sb_assets_install(char id[SB_ASSETS_ID_SIZE], sb_error *error)
{
    hash_assets(id);
    int result = access(sb_path_of("assets/%s", id).text, F_OK) == 0 ? 0 : write_assets(id);
    return result < 0 ? sb_fail_call(error, result, "cannot write assets/ in the state folder") : 0;
}
