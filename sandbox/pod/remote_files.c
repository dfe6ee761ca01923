#include "sandbox/pod/remote_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sandbox/pod/tcp.h"

#define MAX_BLOCK_BYTES ((size_t)1 << 20)
#define MAX_ENTRY_BYTES (sizeof(entry) + NAME_MAX + PATH_MAX)
#define MAX_ERRNO 4095
/* The year 9999, either way. */
#define MAX_TIME_US INT64_C(253402300799000000)
/* Longer than the workspace takes to give up on a folder that never empties. */
#define CALL_LIMIT_MS 120000

/* Followed by the path, the other name and the data to write. */
typedef struct {
    uint32_t operation, path_size;
    uint32_t other_size; /* With its terminator, or zero for none. */
    uint32_t size;
    int64_t number;
} request;

/* Followed by the data that was read, or by entries. */
typedef struct {
    int32_t result;
    uint32_t more, size;
} reply;

/* Followed by the name and the link's target. */
typedef struct {
    int64_t size, modified_unix_us;
    uint64_t version;
    uint16_t type, permissions, name_size, target_size;
} entry;

static bool is_sound(const entry *head, const char *name, size_t left)
{
    size_t both = (size_t)head->name_size + head->target_size;
    return both <= left && head->name_size <= NAME_MAX && head->target_size < PATH_MAX &&
           head->type <= SB_FILE_OTHER && head->permissions <= 07777 && head->size >= 0 &&
           !memchr(name, 0, both) && !memchr(name, '/', head->name_size);
}

static int add_file(sb_listing *listing, const entry *head, const char *name)
{
    int64_t time_us = head->modified_unix_us;
    sb_file *file = &listing->files[listing->count++];
    *file =
        (sb_file){.name = strndup(name, head->name_size),
                  .link_target =
                      head->target_size ? strndup(name + head->name_size, head->target_size) : NULL,
                  .type = head->type,
                  .permissions = head->permissions,
                  .size = head->size,
                  .modified_unix_us = time_us > MAX_TIME_US    ? MAX_TIME_US
                                      : time_us < -MAX_TIME_US ? -MAX_TIME_US
                                                               : time_us,
                  .version = head->version};
    if (!file->name || (head->target_size && !file->link_target))
        return -ENOMEM;
    return listing->count > 1 && strcmp(file[-1].name, file->name) >= 0 ? -ENOTCONN : 0;
}

int sb_remote_files_parse(const char *bytes, size_t size, size_t limit, sb_listing *out)
{
    size_t most = size / sizeof(entry) < limit ? size / sizeof(entry) : limit;
    sb_listing listing = {.files = calloc(most + 1, sizeof(sb_file))};
    int result = listing.files ? 0 : -ENOMEM;
    while (result == 0 && size > 0) {
        entry head;
        result = -ENOTCONN;
        if (size < sizeof head || listing.count == most)
            break;
        memcpy(&head, bytes, sizeof head);
        if (!is_sound(&head, bytes + sizeof head, size - sizeof head))
            break;
        result = add_file(&listing, &head, bytes + sizeof head);
        bytes += sizeof head + head.name_size + head.target_size;
        size -= sizeof head + head.name_size + head.target_size;
    }
    if (result < 0)
        sb_listing_release(&listing);
    else
        *out = listing;
    return result;
}

/* A client that copies a folder makes paths of these names, and pages by the last of them. */
static bool is_listing_for(const sb_listing *listing, const char *after)
{
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->files[i].name;
        if (strcmp(name, after ? after : "") <= 0 || !strcmp(name, ".") || !strcmp(name, ".."))
            return false;
    }
    return true;
}

static int receive_files(sb_sealed *pod, const sb_files_call *call, const reply *answer)
{
    bool lists = call->operation == SB_FILES_LIST;
    size_t limit = lists ? (size_t)call->number : 1;
    if (answer->size / MAX_ENTRY_BYTES > limit)
        return -ENOTCONN;
    char *bytes = malloc((size_t)answer->size + 1);
    sb_listing listing = {0};
    int result = !bytes || sb_sealed_receive(pod, bytes, answer->size) < 0
                     ? -ENOTCONN
                     : sb_remote_files_parse(bytes, answer->size, limit, &listing);
    free(bytes);
    listing.more = answer->more && listing.count == limit;
    if (result < 0 || (lists ? !is_listing_for(&listing, call->other) : listing.count != 1)) {
        sb_listing_release(&listing);
        return -ENOTCONN;
    }
    if (lists) {
        *call->listing = listing;
    } else {
        *call->file = listing.files[0];
        free(listing.files);
    }
    return 0;
}

static bool describes(uint32_t operation)
{
    return operation == SB_FILES_STAT || operation == SB_FILES_MAKE_FOLDER ||
           operation == SB_FILES_RENAME || operation == SB_FILES_OPEN ||
           operation == SB_FILES_COMMIT;
}

static ssize_t exchange(sb_sealed *pod, const sb_files_call *call)
{
    bool reads = call->operation == SB_FILES_READ, writes = call->operation == SB_FILES_WRITE;
    const char *path = reads || writes ? "" : call->path;
    request ask = {call->operation, (uint32_t)strlen(path),
                   call->other ? (uint32_t)strlen(call->other) + 1 : 0,
                   reads || writes ? (uint32_t)call->size : 0, call->number};
    reply answer;
    pod->deadline_ms = sb_now_ms() + CALL_LIMIT_MS;
    if (sb_sealed_send(pod, &ask, sizeof ask) < 0 || sb_sealed_send(pod, path, ask.path_size) < 0 ||
        sb_sealed_send(pod, call->other, ask.other_size) < 0 ||
        sb_sealed_send(pod, call->data, writes ? call->size : 0) < 0 ||
        sb_sealed_receive(pod, &answer, sizeof answer) < 0 || answer.result > 0 ||
        answer.result < -MAX_ERRNO)
        return -ENOTCONN;
    if (answer.result == 0 && reads)
        return answer.size > call->size || sb_sealed_receive(pod, call->data, answer.size) < 0
                   ? -ENOTCONN
                   : (ssize_t)answer.size;
    if (answer.result == 0 && (describes(call->operation) || call->operation == SB_FILES_LIST))
        return receive_files(pod, call, &answer);
    return answer.size ? -ENOTCONN : answer.result;
}

ssize_t sb_remote_files_perform(sb_sealed *pod, const sb_files_call *call)
{
    bool reads = call->operation == SB_FILES_READ;
    if (!reads && call->operation != SB_FILES_WRITE)
        return exchange(pod, call);
    size_t done = 0;
    while (done < call->size) {
        sb_files_call block = *call;
        block.data += done;
        block.number += (int64_t)done;
        block.size = call->size - done < MAX_BLOCK_BYTES ? call->size - done : MAX_BLOCK_BYTES;
        ssize_t result = exchange(pod, &block);
        if (result < 0)
            return result;
        if (reads && (size_t)result < block.size)
            return (ssize_t)done + result;
        done += block.size;
    }
    return reads ? (ssize_t)done : 0;
}

static void write_entry(FILE *out, const sb_file *file)
{
    const char *target = file->link_target ? file->link_target : "";
    entry head = {file->size,
                  file->modified_unix_us,
                  file->version,
                  (uint16_t)file->type,
                  (uint16_t)file->permissions,
                  (uint16_t)strlen(file->name),
                  (uint16_t)strlen(target)};
    fwrite(&head, sizeof head, 1, out);
    fputs(file->name, out);
    fputs(target, out);
}

static bool respond(sb_sealed *gateway, const sb_files_call *call, ssize_t result)
{
    char *entries = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&entries, &size);
    if (!out)
        return false;
    if (result == 0 && describes(call->operation))
        write_entry(out, call->file);
    for (size_t i = 0; i < call->listing->count; i++)
        write_entry(out, &call->listing->files[i]);
    bool sent = fclose(out) == 0;
    reply answer = {result < 0 ? (int32_t)result : 0, call->listing->more,
                    (uint32_t)(result > 0 ? (size_t)result : size)};
    sent = sent && sb_sealed_send(gateway, &answer, sizeof answer) == 0 &&
           sb_sealed_send(gateway, result > 0 ? call->data : entries, answer.size) == 0;
    free(entries);
    return sent;
}

static bool serve_call(sb_sealed *gateway, sb_files *files, char *block)
{
    request ask;
    char path[PATH_MAX + 1] = "", other[PATH_MAX + 2] = "";
    if (sb_sealed_receive(gateway, &ask, sizeof ask) < 0 || ask.path_size >= sizeof path ||
        ask.other_size >= sizeof other || ask.size > MAX_BLOCK_BYTES ||
        sb_sealed_receive(gateway, path, ask.path_size) < 0 ||
        sb_sealed_receive(gateway, other, ask.other_size) < 0 ||
        sb_sealed_receive(gateway, block, ask.operation == SB_FILES_WRITE ? ask.size : 0) < 0)
        return false;
    sb_file file = {0};
    sb_listing listing = {0};
    sb_files_call call = {ask.operation, path,    ask.other_size ? other : NULL,
                          ask.number,    block,   ask.size,
                          &file,         &listing};
    bool sent = respond(gateway, &call, sb_files_perform(files, &call));
    sb_file_release(&file);
    sb_listing_release(&listing);
    return sent;
}

void sb_remote_files_serve(sb_sealed *gateway, int root)
{
    sb_files files = SB_FILES_IN(root);
    char *block = malloc(MAX_BLOCK_BYTES);
    /* A transfer goes at its client's pace. The connection's probes find a gateway that is gone. */
    gateway->deadline_ms = INT64_MAX;
    while (block && serve_call(gateway, &files, block))
        continue;
    free(block);
    (void)sb_files_perform(&files,
                           &(sb_files_call){.operation = SB_FILES_CLOSE}); /* Cannot fail. */
}
