#include "gateway/store/database.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/store/disk.h"

#define VFS_NAME "cellgate-relative"
#define BUSY_TIMEOUT_MS 10000
/* In pages of 4 KiB. Past the second, the disk is not keeping up and the writer waits for it. */
#define CHECKPOINT_PAGES 500
#define MAX_WAL_PAGES 8192
/* Set aside for the WAL, so that a full disk seldom stops the deletion that would mend it. */
#define WAL_RESERVE_BYTES (256 << 10)

static const char settings[] = "PRAGMA synchronous = NORMAL;"
                               "PRAGMA cache_size = -256;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA trusted_schema = OFF;"
                               "PRAGMA foreign_keys = ON;"
                               "PRAGMA journal_size_limit = 4194304";

struct gw_database {
    gw_database_plan plan;
    sqlite3 *connection;
    sqlite3_stmt **statements;
    size_t statement_count;
    int wal_fd;
    char stamp[48]; /* Sets the version to what it is. */
    bool opened, checkpointing;
    pthread_mutex_t lock; /* Held during a checkpoint. Guards the rest. */
    sqlite3 *checkpointer;
    bool caught_up; /* The writer did the checkpoint that the worker was about to do. */
};

typedef struct {
    gw_database *database;
    gw_done *done;
    void *context;
    int cause;
} sync_job;

/* SQLite would make the name absolute, and the gateway's user may be unable to walk that path. */
static int keep_relative(sqlite3_vfs *vfs, const char *name, int size, char *out)
{
    (void)vfs;
    return snprintf(out, (size_t)size, "%s", name) < size ? SQLITE_OK : SQLITE_CANTOPEN;
}

static void register_vfs(void)
{
    static sqlite3_vfs vfs;
    vfs = *(sqlite3_vfs *)gw_must(sqlite3_vfs_find("unix"));
    vfs.zName = VFS_NAME;
    vfs.xFullPathname = keep_relative;
    (void)sqlite3_vfs_register(&vfs, 0); /* A failure shows when a file is opened. */
}

static bool fail_damaged(const gw_database *database, const char *how, gw_error *error)
{
    return gw_fail(error, 500, GW_DATABASE_DAMAGED,
                   "gateway/%s in the state folder is %s. Nothing was deleted. %s",
                   database->plan.name, how, database->plan.remedy);
}

static bool fail(const gw_database *database, sqlite3 *connection, gw_error *error)
{
    int code = sqlite3_errcode(connection);
    int cause = code == SQLITE_FULL ? ENOSPC : 0;
    if (code == SQLITE_IOERR || code == SQLITE_CANTOPEN)
        cause = sqlite3_system_errno(connection);
    if (cause)
        gw_fail_disk(error, database->plan.name, cause);
    else if (!database->opened &&
             (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR))
        fail_damaged(database, "damaged", error);
    else
        gw_fail(error, 500, "storage_failed", "%s in the gateway's state folder: %s.",
                database->plan.name, sqlite3_errmsg(connection));
    if (connection && !sqlite3_get_autocommit(connection))
        (void)sqlite3_exec(connection, "ROLLBACK", NULL, NULL, NULL); /* Writes nothing. */
    return false;
}

static bool connect_to_file(gw_database *database, sqlite3 **out, gw_error *error)
{
    if (sqlite3_open_v2(database->plan.name, out, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        VFS_NAME) ||
        sqlite3_busy_timeout(*out, BUSY_TIMEOUT_MS) ||
        sqlite3_exec(*out, settings, NULL, NULL, NULL))
        return fail(database, *out, error);
    return true;
}

/* SQLite gives the WAL the mode of this file. */
static bool create_file(const char *name, gw_error *error)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    return fd >= 0 || errno == EEXIST || gw_fail_disk(error, name, errno);
}

/* Before SQLite sees it, which would discard the WAL of an empty file. */
static bool find_file(const gw_database *database, gw_error *error)
{
    struct stat status;
    if (stat(database->plan.name, &status) == 0)
        return status.st_size > 0 || fail_damaged(database, "empty", error);
    return errno == ENOENT ? fail_damaged(database, "missing", error)
                           : gw_fail_disk(error, database->plan.name, errno);
}

static int read_number(void *out, int columns, char **values, char **names)
{
    (void)columns, (void)names;
    *(long *)out = strtol(values[0], NULL, 10);
    return 0;
}

static bool verify(gw_database *database, gw_error *error)
{
    long whole = 0;
    if (sqlite3_exec(database->connection,
                     "SELECT (SELECT user_version FROM pragma_user_version) > 0 AND"
                     " (SELECT integrity_check FROM pragma_integrity_check(1)) = 'ok'",
                     read_number, &whole, NULL))
        return fail(database, database->connection, error);
    return whole || fail_damaged(database, "damaged", error);
}

static bool migrate(gw_database *database, gw_error *error)
{
    long version = 0, latest = 0;
    while (database->plan.migrations[latest])
        latest++;
    snprintf(database->stamp, sizeof database->stamp, "PRAGMA user_version = %ld", latest);
    if (sqlite3_exec(database->connection, "PRAGMA user_version", read_number, &version, NULL))
        return fail(database, database->connection, error);
    if (version < 0 || version > latest)
        return gw_fail(error, 500, "storage_failed",
                       "%s in the state folder has format %ld, and this cellgate reads up to %ld. "
                       "Run the newer cellgate that wrote it, or use another state folder.",
                       database->plan.name, version, latest);
    if ((!version && !gw_database_run(database, "PRAGMA auto_vacuum = INCREMENTAL", error)) ||
        !gw_database_run(database, "PRAGMA journal_mode = WAL", error))
        return false;
    if (version == latest)
        return true;
    bool good = gw_database_run(database, "BEGIN IMMEDIATE", error);
    for (; good && version < latest; version++)
        good = gw_database_run(database, database->plan.migrations[version], error);
    return good && gw_database_run(database, database->stamp, error) &&
           gw_database_run(database, "COMMIT", error);
}

static bool prepare(gw_database *database, gw_error *error)
{
    const char *const *sql = database->plan.statements;
    while (sql[database->statement_count])
        database->statement_count++;
    database->statements = gw_alloc(database->statement_count * sizeof *database->statements);
    for (size_t i = 0; sql[i]; i++)
        if (sqlite3_prepare_v3(database->connection, sql[i], -1, SQLITE_PREPARE_PERSISTENT,
                               &database->statements[i], NULL))
            return fail(database, database->connection, error);
    return true;
}

/* A checkpoint that fails loses nothing, and the next commit asks for another. */
static void checkpoint(void *context)
{
    gw_database *database = context;
    int pages = 0, copied = -1;
    pthread_mutex_lock(&database->lock);
    /* Starting the WAL over syncs its header. This write does that in the loop's stead. */
    if (!database->caught_up &&
        !sqlite3_wal_checkpoint_v2(database->checkpointer, NULL, SQLITE_CHECKPOINT_PASSIVE, &pages,
                                   &copied) &&
        copied == pages)
        (void)sqlite3_exec(database->checkpointer, database->stamp, NULL, NULL, NULL);
    database->caught_up = false;
    pthread_mutex_unlock(&database->lock);
}

static void checkpointed(void *context)
{
    gw_database *database = context;
    database->checkpointing = false;
}

/* The worker only ever starts on a WAL that has pages left to copy. Older SQLite can lose a commit
 * that starts the WAL over just as another connection begins a checkpoint. */
static int committed(void *context, sqlite3 *connection, const char *schema, int pages)
{
    gw_database *database = context;
    if (pages >= MAX_WAL_PAGES) {
        pthread_mutex_lock(&database->lock);
        (void)sqlite3_wal_checkpoint(connection, schema); /* As above. */
        database->caught_up = database->checkpointing;
        pthread_mutex_unlock(&database->lock);
    } else if (pages >= CHECKPOINT_PAGES && !database->checkpointing) {
        database->checkpointing = true;
        gw_work_run(database->plan.loop, checkpoint, checkpointed, database);
    }
    return SQLITE_OK;
}

static bool move_checkpoints_off_loop(gw_database *database, gw_error *error)
{
    if (!connect_to_file(database, &database->checkpointer, error))
        return false;
    (void)sqlite3_wal_autocheckpoint(database->checkpointer, 0); /* Cannot fail. */
    /* SQLite holds no lock on the WAL itself, so a second descriptor disturbs nothing. */
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s-wal", database->plan.name);
    database->wal_fd = open(name, O_WRONLY | O_CLOEXEC);
    if (database->wal_fd < 0)
        return gw_fail_disk(error, name, errno);
    (void)fallocate(database->wal_fd, FALLOC_FL_KEEP_SIZE, 0, WAL_RESERVE_BYTES); /* A bonus. */
    sqlite3_wal_hook(database->connection, committed, database);
    return true;
}

gw_database *gw_database_open(const gw_database_plan *plan, gw_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_vfs);
    gw_database *database = gw_alloc(sizeof *database);
    database->plan = *plan;
    database->wal_fd = -1;
    pthread_mutex_init(&database->lock, NULL);
    if (!(plan->must_be_whole ? find_file(database, error) : create_file(plan->name, error)) ||
        !connect_to_file(database, &database->connection, error) ||
        (plan->must_be_whole && !verify(database, error)) || !migrate(database, error) ||
        !prepare(database, error) || (plan->loop && !move_checkpoints_off_loop(database, error)))
        gw_database_destroy(&database);
    else
        database->opened = true;
    return database;
}

void gw_database_destroy(gw_database **database_p)
{
    gw_database *database = *database_p;
    if (!database)
        return;
    if (database->wal_fd >= 0) {
        gw_loop_finish_work(database->plan.loop);
        close(database->wal_fd);
    }
    for (size_t i = 0; i < database->statement_count; i++)
        sqlite3_finalize(database->statements[i]);
    sqlite3_close(database->checkpointer);
    sqlite3_close(database->connection);
    pthread_mutex_destroy(&database->lock);
    free((void *)database->statements);
    free(database);
    *database_p = NULL;
}

sqlite3_stmt *gw_database_statement(gw_database *database, size_t index)
{
    assert(index < database->statement_count);
    return database->statements[index];
}

void gw_statement_reset(sqlite3_stmt **statement_p)
{
    if (!*statement_p)
        return;
    (void)sqlite3_reset(*statement_p); /* Repeats the failure of the last step. */
    (void)sqlite3_clear_bindings(*statement_p);
    *statement_p = NULL;
}

/* Binding fails only past 1 GB. The parameter is then NULL, which the schemas refuse. */
void gw_statement_bind_text(sqlite3_stmt *statement, int parameter, const char *text)
{
    (void)sqlite3_bind_text(statement, parameter, text, -1, SQLITE_STATIC);
}

void gw_statement_bind_bytes(sqlite3_stmt *statement, int parameter, kp_span bytes)
{
    (void)sqlite3_bind_blob64(statement, parameter, bytes.size ? bytes.data : "", bytes.size,
                              SQLITE_STATIC);
}

kp_span gw_statement_column(sqlite3_stmt *statement, int column)
{
    const char *data = sqlite3_column_blob(statement, column);
    return data ? (kp_span){data, (size_t)sqlite3_column_bytes(statement, column)} : KP_SPAN("");
}

int gw_database_step(gw_database *database, sqlite3_stmt *statement, gw_error *error)
{
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW || code == SQLITE_DONE)
        return code == SQLITE_ROW;
    fail(database, database->connection, error);
    return -1;
}

bool gw_database_run(gw_database *database, const char *sql, gw_error *error)
{
    return !sqlite3_exec(database->connection, sql, NULL, NULL, NULL) ||
           fail(database, database->connection, error);
}

/* What has left the WAL was synced by the checkpoint that moved it. */
static void sync_wal(void *context)
{
    sync_job *job = context;
    job->cause = fdatasync(job->database->wal_fd) < 0 ? errno : 0;
}

static void synced(void *context)
{
    sync_job *job = context;
    gw_error error;
    if (job->cause)
        gw_fail_disk(&error, job->database->plan.name, job->cause);
    if (job->done)
        job->done(job->context, job->cause ? &error : NULL);
    free(job);
}

void gw_database_sync(gw_database *database, gw_done *done, void *context)
{
    sync_job *job = gw_alloc(sizeof *job);
    *job = (sync_job){.database = database, .done = done, .context = context};
    gw_work_run(database->plan.loop, sync_wal, synced, job);
}
