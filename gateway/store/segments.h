/* The files of the audit log. Each is named for the number of its first record, in 16 digits, with
 * the ending .jsonl. All of this waits for the disk. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "kernelproto/span.h"

typedef struct {
    int64_t first_seq, bytes, modified_unix_us;
} gw_segment;

/* Oldest first. Starts zeroed. */
typedef struct {
    gw_segment *items;
    size_t count;
} gw_segments;

void gw_segments_release(gw_segments *segments);
#define gw_segments_auto __attribute__((cleanup(gw_segments_release))) gw_segments
void gw_segments_add(gw_segments *segments, gw_segment segment);
/* Zero or negative errno. Files with other names are passed over. */
int gw_segments_list(const char *folder, gw_segments *out);
void gw_segment_path(const char *folder, int64_t first_seq, char out[PATH_MAX]);

/* Starts zeroed. */
typedef struct {
    FILE *file;
    char *line;
    size_t capacity;
    int64_t offset; /* Past the last whole line. */
} gw_segment_reader;

void gw_segment_close(gw_segment_reader *reader);
#define gw_segment_auto __attribute__((cleanup(gw_segment_close))) gw_segment_reader
/* Zero or negative errno. */
int gw_segment_open(gw_segment_reader *reader, const char *folder, int64_t first_seq);
/* 1 and the next line without its end, 0 if no whole line is left, or negative errno. */
int gw_segment_next(gw_segment_reader *reader, kp_span *line);
/* Moves a fresh reader to a line at or shortly before the record `seq`. Zero or negative errno. */
int gw_segment_seek(gw_segment_reader *reader, const gw_segment *segment, int64_t seq);
