/* Checksums that find accidental damage. They are built on XXH3, so they are quick, and no defence
 * against someone who can write the files. Snapshots store them: never change how one is made. */
#pragma once

#include <stddef.h>

typedef struct {
    char text[33]; /* In hexadecimal. */
} sb_checksum;

sb_checksum sb_checksum_bytes(const void *bytes, size_t size);

/* Of a file's content, or of a folder's names, types, modes, content and link targets. No link is
 * followed. Owners, times, holes and hard links make no difference, so a backup may change them.
 * Nobody else may be changing the entry. Zero or negative errno. */
int sb_checksum_entry(int folder, const char *name, sb_checksum *out);
/* Likewise, with each file's inode, size and change time in place of its content. It reads no file,
 * and changes when one is written or replaced. */
int sb_checksum_metadata(int folder, const char *name, sb_checksum *out);
