/* Records as Secrets, since they hold variables and keys. They are read once, when the replica
 * takes the Lease, and written behind: each by one thread at a time, in its latest form. */
#include "gateway/store/records.h"

#include <czmq.h>
#include <sodium.h>
#include <sys/queue.h>

#include "gateway/backend/kubernetes/parts.h"
#include "sandbox/smallfile.h"

#define FORMAT 1
#define MAX_WRITES 16
#define MAX_CONFLICTS 5
#define RETRY_MS 1000
/* A Secret holds 1 MiB. */
#define MAX_RECORD_BYTES (1000 << 10)

typedef struct store store;

typedef struct entry {
    TAILQ_ENTRY(entry) link;
    store *owner;
    char name[128];
    /* format, kind, id, position and record, the last of which is missing once it is deleted. */
    json_t *content;
    /* The oldest change that is not stored, and the oldest that is not being written. Or zero. */
    uint64_t unstored, unsent;

    /* The writer's, while `writing`. */
    bool writing;
    json_t *draft;
    gw_api_version version; /* "" if there is no such Secret. */
    int result;
    sb_error *error;
} entry;

typedef struct waiter {
    STAILQ_ENTRY(waiter) link;
    uint64_t change;
    gw_done *done;
    void *context;
} waiter;

struct store {
    gw_records records;
    gw_api *api;
    gw_loop *loop;
    zhashx_t *entries;
    TAILQ_HEAD(, entry) behind; /* By `unstored`. */
    STAILQ_HEAD(, waiter) waiters;
    uint64_t changes;
    json_int_t positions;
    size_t writes;
    gw_timer turn;
    bool closing;
};

static int send_draft(entry *self)
{
    gw_api *api = self->owner->api;
    bool exists = *self->version.text;
    if (!self->draft) {
        int result = gw_api_call(api, (gw_api_request){"DELETE", "secrets", .name = self->name},
                                 NULL, self->error);
        *self->version.text = 0;
        return result == -ENOENT ? 0 : result;
    }
    json_object_set_new(json_object_get(self->draft, "metadata"), "resourceVersion",
                        json_string(self->version.text));
    json_auto_t *secret = NULL;
    gw_api_request request = {exists ? "PUT" : "POST", "secrets", exists ? self->name : NULL,
                              self->draft, 0};
    int result = gw_api_call(api, request, &secret, self->error);
    /* Only the Lease's holder writes, so its copy is the one that counts. The version is there to
     * stop what an earlier holder sent from arriving late. */
    if (result == -EEXIST)
        (void)gw_api_call(api, (gw_api_request){"GET", "secrets", .name = self->name}, &secret,
                          &(sb_error){0}); /* Without it, the next try is a create. */
    if (result == 0 || result == -EEXIST || result == -ENOENT)
        snprintf(self->version.text, sizeof self->version.text, "%s",
                 gw_api_meta(secret, "resourceVersion"));
    return result;
}

static void write_entry(void *context)
{
    entry *self = context;
    int tries = 0;
    do
        self->result = send_draft(self);
    while ((self->result == -EEXIST || self->result == -ENOENT) && ++tries < MAX_CONFLICTS);
}

static void free_entry(void **entry_p)
{
    json_decref(((entry *)*entry_p)->content);
    free(*entry_p);
    *entry_p = NULL;
}

static void enqueue(store *self, entry *item, uint64_t change)
{
    entry *later =
        TAILQ_EMPTY(&self->behind) || change == self->changes ? NULL : TAILQ_FIRST(&self->behind);
    while (later && later->unstored < change)
        later = TAILQ_NEXT(later, link);
    item->unstored = change;
    if (later)
        TAILQ_INSERT_BEFORE(later, item, link);
    else
        TAILQ_INSERT_TAIL(&self->behind, item, link);
}

/* Without an error, those whose changes are all stored. With one, all the others. */
static void tell_waiters(store *self, const gw_error *error)
{
    uint64_t newest = self->changes;
    for (waiter *first; (first = STAILQ_FIRST(&self->waiters)) && first->change <= newest;) {
        const entry *oldest = TAILQ_FIRST(&self->behind);
        bool stored = !oldest || oldest->unstored > first->change;
        if (!stored && !error)
            return;
        STAILQ_REMOVE_HEAD(&self->waiters, link);
        first->done(first->context, stored ? NULL : error);
        free(first);
    }
}

static void take_turn(void *context);

static void written(void *context)
{
    entry *item = context;
    store *self = item->owner;
    gw_error error = {0};
    self->writes--;
    item->writing = false;
    json_decref(item->draft);
    if (item->result < 0) {
        gw_fail(&error, 503, "storage_failed", "The record cannot be stored: %s.",
                item->error->text);
        gw_log(GW_LOG_ERROR, "record.unstored", "name", item->name, "cause", item->error->text);
    }
    free(item->error);
    if (error.status) {
        item->unsent = item->unstored;
        gw_timer_start(&self->turn, RETRY_MS);
        tell_waiters(self, &error);
        return;
    }
    TAILQ_REMOVE(&self->behind, item, link);
    item->unstored = 0;
    if (item->unsent)
        enqueue(self, item, item->unsent);
    else if (!json_object_get(item->content, "record"))
        zhashx_delete(self->entries, item->name);
    if (self->closing || !gw_timer_is_running(&self->turn))
        take_turn(self);
    tell_waiters(self, NULL);
}

static void take_turn(void *context)
{
    store *self = context;
    entry *item;
    TAILQ_FOREACH (item, &self->behind, link) {
        if (self->writes == MAX_WRITES)
            return;
        if (item->writing || (self->closing && item->result < 0))
            continue;
        self->writes++;
        item->writing = true;
        item->unsent = 0;
        item->error = gw_alloc(sizeof *item->error);
        item->draft = json_object_get(item->content, "record")
                          ? gw_api_wrap(item->name, "record", item->content)
                          : NULL;
        gw_work_run_alone(self->loop, write_entry, written, item);
    }
}

static entry *add_entry(store *self, const char *name, json_t *content)
{
    entry *item = gw_alloc(sizeof *item);
    *item = (entry){.owner = self, .content = content};
    snprintf(item->name, sizeof item->name, "%s", name);
    zhashx_update(self->entries, name, item);
    return item;
}

static bool put(gw_records *records, const char *kind, const char *id, const json_t *record,
                gw_error *error)
{
    store *self = (store *)records;
    if (record && json_dumpb(record, NULL, 0, JSON_COMPACT) - 1 >= MAX_RECORD_BYTES)
        return gw_fail(error, 507, "storage_failed",
                       "The %s %s is too large for the cluster to store.", kind, id);
    /* Other ids may have letters that no object's name can. */
    unsigned char digest[crypto_generichash_BYTES_MIN];
    char hex[2 * sizeof digest + 1], name[sizeof((entry *)0)->name];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)id, strlen(id), NULL, 0);
    snprintf(name, sizeof name, "cellgate-%s-%s", kind,
             sb_id_is_valid(id) ? id : sodium_bin2hex(hex, sizeof hex, digest, sizeof digest));
    entry *item = zhashx_lookup(self->entries, name);
    if (!item && !record)
        return true;
    if (!item)
        item = add_entry(self, name,
                         gw_must(json_pack("{si ss ss sI}", "format", FORMAT, "kind", kind, "id",
                                           id, "position", ++self->positions)));
    if (record)
        json_object_set_new(item->content, "record", gw_must(json_deep_copy(record)));
    else
        json_object_del(item->content, "record");
    self->changes++;
    item->unsent = item->unsent ? item->unsent : self->changes;
    if (!item->unstored)
        enqueue(self, item, self->changes);
    if (!gw_timer_is_running(&self->turn))
        gw_timer_start(&self->turn, 0);
    return true;
}

static void sync_all(gw_records *records, gw_done *done, void *context)
{
    store *self = (store *)records;
    waiter *next = gw_alloc(sizeof *next);
    *next = (waiter){.change = self->changes, .done = done, .context = context};
    STAILQ_INSERT_TAIL(&self->waiters, next, link);
    if (TAILQ_EMPTY(&self->behind))
        tell_waiters(self, NULL);
}

static json_int_t position_of(const json_t *content)
{
    return json_integer_value(json_object_get(content, "position"));
}

static int by_position(const void *left, const void *right)
{
    json_int_t first = position_of(*(json_t *const *)left),
               second = position_of(*(json_t *const *)right);
    return (first > second) - (first < second);
}

static json_t *load(gw_records *records, const char *kind, gw_error *error)
{
    (void)error;
    store *self = (store *)records;
    json_t **found = gw_alloc((zhashx_size(self->entries) + 1) * sizeof(json_t *));
    size_t count = 0;
    for (entry *item = zhashx_first(self->entries); item; item = zhashx_next(self->entries))
        if (!strcmp(sb_json_text(item->content, "kind"), kind) &&
            json_object_get(item->content, "record"))
            found[count++] = item->content;
    qsort((void *)found, count, sizeof(json_t *), by_position);
    json_t *all = gw_must(json_object());
    for (size_t i = 0; i < count; i++)
        json_object_set_new(all, sb_json_text(found[i], "id"),
                            gw_must(json_deep_copy(json_object_get(found[i], "record"))));
    free((void *)found);
    return all;
}

/* What is behind gets one more try. */
static void destroy(gw_records *records)
{
    store *self = (store *)records;
    self->closing = true;
    take_turn(self);
    gw_loop_finish_work(self->loop);
    gw_timer_stop(&self->turn);
    zhashx_destroy(&self->entries);
    free(self);
}

static json_t *digest_secret(const json_t *secret)
{
    return json_pack("{ss ss so?}", "name", gw_api_meta(secret, "name"), "version",
                     gw_api_meta(secret, "resourceVersion"), "content", gw_api_unwrap(secret));
}

gw_records *gw_cluster_open_records(gw_cluster *cluster, sb_error *error)
{
    json_auto_t *all =
        gw_api_list(cluster->api, "secrets", "cellgate/holds=record", digest_secret, NULL, error);
    if (!all)
        return NULL;
    store *self = gw_alloc(sizeof *self);
    *self = (store){{put, sync_all, load, destroy, .writes_behind = true},
                    cluster->api,
                    cluster->gateway->loop,
                    .entries = gw_must(zhashx_new())};
    zhashx_set_destructor(self->entries, free_entry);
    TAILQ_INIT(&self->behind);
    STAILQ_INIT(&self->waiters);
    gw_timer_init(&self->turn, self->loop, take_turn, self);
    size_t i;
    json_t *each;
    json_array_foreach (all, i, each) {
        json_t *content = json_object_get(each, "content");
        /* Going on without it would have the gateway clear away what the record owns. */
        if (json_integer_value(json_object_get(content, "format")) != FORMAT ||
            !json_is_object(json_object_get(content, "record"))) {
            sb_fail(error, -EBADMSG, "the Secret %s is damaged, or of a newer cellgate",
                    sb_json_text(each, "name"));
            destroy(&self->records);
            return NULL;
        }
        entry *item = add_entry(self, sb_json_text(each, "name"), json_incref(content));
        snprintf(item->version.text, sizeof item->version.text, "%s",
                 sb_json_text(each, "version"));
        if (position_of(content) > self->positions)
            self->positions = position_of(content);
    }
    return &self->records;
}
