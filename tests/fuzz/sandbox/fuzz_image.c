/* Takes the input as a layer, and what it unpacks to as an image layout and as a root. */
#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sandbox/image/digest.h"
#include "sandbox/image/kernelspecs.h"
#include "sandbox/image/normalise.h"
#include "sandbox/image/oci.h"
#include "sandbox/image/tree.h"
#include "sandbox/image/unpack.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void exercise(int input, int first, int second)
{
    sb_image_job job = {.max_bytes = 1 << 20, .max_entries = 200};
    sb_unpacker unpacker = {.job = &job, .root_fd = first};
    json_auto_t *env = json_object();
    if (sb_unpack_files(&unpacker, input) < 0) {
        assert(*job.error);
        return;
    }
    int root = sb_oci_unpack(&job, first, second, env) == 0 ? second : first;
    lseek(input, 0, SEEK_SET);
    if (sb_unpack_whiteouts(&unpacker, input) < 0 || sb_image_normalise(&job, root, env) < 0)
        return;
    json_decref(sb_kernelspecs_find(&job, root, env));
    char id[65];
    uint64_t bytes;
    assert(sb_digest_image(root, env, id, &bytes) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[] = "/tmp/cellgate-fuzz-XXXXXX";
    SB_TREE_FD top = mkdtemp(path) ? open(path, O_DIRECTORY) : -1;
    SB_TREE_FD first = sb_tree_make_folders(top, "first");
    SB_TREE_FD second = sb_tree_make_folders(top, "second");
    SB_TREE_FD input = memfd_create("input", 0);
    assert(first >= 0 && second >= 0 && pwrite(input, data, size, 0) == (ssize_t)size);
    exercise(input, first, second);
    /* The last step fails if anything was written beside the two roots. */
    assert(sb_tree_remove(top, "first") == 0 && sb_tree_remove(top, "second") == 0);
    assert(rmdir(path) == 0);
    return 0;
}
