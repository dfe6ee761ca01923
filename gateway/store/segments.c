#include "gateway/store/segments.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/store/chain.h"

#define NAME_DIGITS 16
#define ENDING ".jsonl"
#define NEAR_BYTES 16384

void gw_segments_release(gw_segments *segments)
{
    free(segments->items);
    *segments = (gw_segments){0};
}

void gw_segments_add(gw_segments *segments, gw_segment segment)
{
    segments->items = gw_must(reallocarray(segments->items, segments->count + 1, sizeof segment));
    segments->items[segments->count++] = segment;
}

static int compare(const void *left, const void *right)
{
    const gw_segment *a = left, *b = right;
    return (a->first_seq > b->first_seq) - (a->first_seq < b->first_seq);
}

int gw_segments_list(const char *folder, gw_segments *out)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return -errno;
    const struct dirent *entry;
    while (errno = 0, entry = readdir(listing)) {
        const char *name = entry->d_name;
        struct stat facts;
        if (strspn(name, "0123456789") == NAME_DIGITS && !strcmp(name + NAME_DIGITS, ENDING) &&
            fstatat(dirfd(listing), name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(facts.st_mode))
            gw_segments_add(out, (gw_segment){strtoll(name, NULL, 10), facts.st_size,
                                              (int64_t)facts.st_mtim.tv_sec * 1000000 +
                                                  facts.st_mtim.tv_nsec / 1000});
    }
    int result = -errno;
    closedir(listing);
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, compare);
    return result;
}

void gw_segment_path(const char *folder, int64_t first_seq, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s/%0*" PRId64 ENDING, folder, NAME_DIGITS, first_seq);
}

void gw_segment_close(gw_segment_reader *reader)
{
    if (reader->file)
        fclose(reader->file);
    free(reader->line);
    *reader = (gw_segment_reader){0};
}

int gw_segment_open(gw_segment_reader *reader, const char *folder, int64_t first_seq)
{
    char path[PATH_MAX];
    gw_segment_path(folder, first_seq, path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    reader->file = gw_must(fdopen(fd, "r"));
    return 0;
}

int gw_segment_next(gw_segment_reader *reader, kp_span *line)
{
    ssize_t size = getline(&reader->line, &reader->capacity, reader->file);
    if (size <= 0 || reader->line[size - 1] != '\n')
        return feof(reader->file) ? 0 : -(errno ? errno : EIO);
    reader->offset += size;
    *line = (kp_span){reader->line, (size_t)size - 1};
    return 1;
}

static int move(gw_segment_reader *reader, int64_t offset)
{
    reader->offset = offset;
    return fseeko(reader->file, offset, SEEK_SET) < 0 ? -errno : 0;
}

int gw_segment_seek(gw_segment_reader *reader, const gw_segment *segment, int64_t seq)
{
    int64_t low = 0, high = seq > segment->first_seq ? segment->bytes : 0;
    while (high - low > NEAR_BYTES) {
        int64_t middle = low + (high - low) / 2;
        kp_span line = {0};
        gw_chain_record record;
        /* The first line is the rest of one. After any failure, reading starts early enough. */
        bool inside = move(reader, middle) == 0 && gw_segment_next(reader, &line) > 0;
        int64_t start = reader->offset;
        if (inside && gw_segment_next(reader, &line) > 0 && gw_chain_read(line, &record) &&
            record.self.seq <= seq)
            low = start;
        else
            high = middle;
    }
    return move(reader, low);
}
