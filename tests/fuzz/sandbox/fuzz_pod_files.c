/* Whatever a pod says of its files, what comes out could be a folder's. */
#include <assert.h>
#include <string.h>

#include "sandbox/pod/remote_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { LIMIT = 4 };
    sb_listing listing;
    if (sb_remote_files_parse((const char *)data, size, LIMIT, &listing) < 0)
        return 0;
    assert(listing.count <= LIMIT);
    for (size_t i = 0; i < listing.count; i++) {
        const sb_file *file = &listing.files[i];
        assert(strlen(file->name) <= NAME_MAX && !strchr(file->name, '/'));
        assert(file->size >= 0 && file->type <= SB_FILE_OTHER);
        assert(i == 0 || strcmp(file[-1].name, file->name) < 0);
    }
    sb_listing_release(&listing);
    return 0;
}
