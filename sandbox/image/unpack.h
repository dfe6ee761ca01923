/* Unpacking untrusted tar archives: plain, gzip, zstd, xz or bzip2.
 *
 * Nothing is read, written or linked outside the root. Only files, folders and links are made:
 * devices and FIFOs are left out. Owners, setuid bits and extended attributes are dropped, and
 * every mode becomes 0644 or 0755. An entry whose name has a ".." part fails the archive. */
#pragma once

#include "sandbox/image/job.h"

typedef struct {
    sb_image_job *job;
    int root_fd;
    /* What has been counted against the job's limits. */
    uint64_t bytes;
    uint64_t entries;
} sb_unpacker;

/* Reads an archive from fd, which may be a pipe. Whiteouts are skipped. */
int sb_unpack_files(sb_unpacker *unpacker, int fd);

/* Carries out an OCI layer's whiteouts. They concern only the layers below, wherever they stand
 * in the archive, so this pass comes before sb_unpack_files on the same layer. */
int sb_unpack_whiteouts(const sb_unpacker *unpacker, int fd);

/* The SHA-256 of a layer without its compression, in hex: the OCI "diff id". */
int sb_unpack_diff_id(sb_image_job *job, int fd, char out[65]);
