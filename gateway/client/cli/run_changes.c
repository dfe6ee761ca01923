/* Finds the files that a notebook changed, by listing the workspace before and after. */
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/run.h"
#include "gateway/client/cli/signals.h"
#include "gateway/client/cli/terminal.h"
#include "kernelproto/rawjson.h"

#define MAX_FILES 100000
#define MAX_FOLDERS 1000
#define MAX_PRINTED 20

/* The workspace is also the home folder, where libraries keep files of their own. */
static bool is_cache(const char *path, const char *name)
{
    return !strcmp(name, "__pycache__") || !strcmp(path, ".cache") || !strcmp(path, ".config") ||
           !strcmp(path, ".local");
}

static void add_entry(gw_run_listing *listing, json_t *folders, const char *folder, kp_span entry)
{
    kp_buffer_auto name = {0}, path = {0};
    kp_json_read_string(&name, kp_json_get(entry, "name"));
    kp_buffer_format(&path, "%s%s%s", folder, *folder ? "/" : "", kp_buffer_span(&name).data);
    const char *text = kp_buffer_span(&path).data;
    if (!kp_json_is(kp_json_get(entry, "type"), "folder") ||
        kp_json_type_of(kp_json_get(entry, "link_target")) == KP_JSON_STRING) {
        int64_t size = 0;
        char modified[KP_DATE_SIZE];
        kp_json_read_integer(kp_json_get(entry, "size"), &size);
        kp_json_read_name(kp_json_get(entry, "modified_at"), modified, sizeof modified);
        json_object_set_new(listing->files, text, json_pack("[Is]", (json_int_t)size, modified));
    } else if (!is_cache(text, kp_buffer_span(&name).data)) {
        json_array_append_new(folders, json_string(text));
    }
}

static bool list_folder(const gw_copier *copier, gw_run_listing *listing, json_t *folders,
                        const char *folder)
{
    char next[4 * NAME_MAX] = "";
    do {
        gw_error error;
        kp_buffer_auto page = {0};
        if (json_object_size(listing->files) + json_array_size(folders) > MAX_FILES ||
            !gw_copier_list(copier, folder, next, &page, &error))
            return false;
        kp_span body = kp_json_trim(kp_buffer_span(&page)), files = kp_json_get(body, "files"),
                each;
        for (size_t cursor = 0; kp_json_next(files, &cursor, NULL, &each);)
            add_entry(listing, folders, folder, each);
        kp_json_read_name(kp_json_get(body, "next"), next, sizeof next);
    } while (*next);
    return true;
}

void gw_run_list(const gw_copier *copier, gw_run_listing *listing)
{
    *listing = (gw_run_listing){.files = gw_must(json_object()), .whole = true};
    json_auto_t *folders = gw_must(json_pack("[s]", ""));
    size_t i = 0;
    for (; i < json_array_size(folders) && i < MAX_FOLDERS && !gw_signals_count(); i++)
        listing->whole &=
            list_folder(copier, listing, folders, json_string_value(json_array_get(folders, i)));
    listing->whole &= i == json_array_size(folders);
}

static void add_change(json_t *changes, const char *path, const char *change, const json_t *facts)
{
    json_array_append_new(changes, json_pack("{ss ss sI}", "path", path, "change", change, "size",
                                             json_integer_value(json_array_get(facts, 0))));
}

json_t *gw_run_compare(const gw_run_listing *before, const gw_run_listing *after)
{
    json_t *changes = gw_must(json_array()), *facts;
    const char *path;
    /* A file that a partial listing lacks may be there all the same. */
    json_object_foreach (after->files, path, facts) {
        const json_t *old = json_object_get(before->files, path);
        if (old ? !json_equal(old, facts) : before->whole)
            add_change(changes, path, old ? "modified" : "created", facts);
    }
    json_object_foreach (before->files, path, facts)
        if (after->whole && !json_object_get(after->files, path))
            add_change(changes, path, "deleted", NULL);
    return changes;
}

void gw_run_print_changes(const gw_copier *copier, const json_t *changes, bool whole)
{
    bool stays = gw_argument(copier->arguments, "session");
    size_t count = 0, lost = 0;
    kp_buffer_auto text = {0};
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *each = json_array_get(changes, i);
        const char *path = json_string_value(json_object_get(each, "path"));
        bool kept = stays || gw_run_is_downloaded(copier->arguments, path);
        if (!strcmp(json_string_value(json_object_get(each, "change")), "deleted") ||
            (kept && copier->quiet))
            continue;
        lost += !kept;
        if (count++ < MAX_PRINTED)
            kp_buffer_format(&text, "  %s (%" JSON_INTEGER_FORMAT " bytes%s)\n", path,
                             json_integer_value(json_object_get(each, "size")),
                             kept ? "" : ", not downloaded");
    }
    if (count > MAX_PRINTED)
        kp_buffer_format(&text, "  and %zu more, which --json lists\n", count - MAX_PRINTED);
    if (count)
        fputs("The notebook wrote:\n", stderr);
    gw_print_plain(stderr, kp_buffer_span(&text));
    if (lost)
        fputs("cellgate run: what is not downloaded is deleted with the sandbox; to keep it, pass "
              "--download PATH\n",
              stderr);
    if (!whole && !gw_signals_count())
        fputs("cellgate run: not all of the workspace could be listed, so the notebook may have "
              "written other files\n",
              stderr);
}
