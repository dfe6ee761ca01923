#include "sandbox/image/import.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/oci.h"
#include "sandbox/image/tree.h"
#include "sandbox/image/unpack.h"

int sb_image_import(sb_image_job *job, const sb_draft *draft, const char *source)
{
    SB_TREE_FD fd = strcmp(source, "-") != 0 ? open(source, O_RDONLY | O_CLOEXEC)
                                             : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return sb_image_job_fail(job, -errno, "cannot open %s: %s", source, strerror(errno));
    if (S_ISDIR(status.st_mode))
        return sb_oci_unpack(job, fd, draft->root_fd, draft->env);

    /* The manifest may come last, so the layers are set down before any is read. */
    sb_image_job_report(job, "Reading the archive");
    SB_TREE_FD layout = sb_tree_make_folders(draft->work_fd, "archive");
    if (layout < 0)
        return layout;
    int result = sb_unpack_files(&(sb_unpacker){.job = job, .root_fd = layout}, fd);
    return result < 0 ? result : sb_oci_unpack(job, layout, draft->root_fd, draft->env);
}
