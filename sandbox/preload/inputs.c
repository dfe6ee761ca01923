/* Preloaded into the Python kernel alone. It logs the variables that native code asks for, Python's
 * own included, and the paths in the workspace that anything looked for in vain. The agent reads
 * the logs (sandbox/agent/boot_inputs.py). No C library's header is included, since those rename
 * and redefine the functions that are wrapped here. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define LOG_BYTES 16384
#define RTLD_NEXT ((void *)-1L)

void *dlsym(void *library, const char *name);
extern char **environ;

/* Lines, each one once. After an overflow, nothing is added. */
typedef struct {
    char text[LOG_BYTES];
    atomic_size_t size;
} input_log;

static input_log variables, paths;

/* What follows `prefix` in `text`, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    for (; *prefix; text++, prefix++)
        if (*text != *prefix)
            return NULL;
    return text;
}

static bool has_line(const input_log *log, const char *line)
{
    for (const char *at = log->text; *at; at++) {
        const char *rest = at == log->text || at[-1] == '\n' ? after(at, line) : NULL;
        if (rest && *rest == '\n')
            return true;
    }
    return false;
}

/* It takes no lock, so it is safe in a signal handler and after a fork. */
static void add_line(input_log *log, const char *line)
{
    if (log->size >= LOG_BYTES || has_line(log, line))
        return;
    size_t size = 0;
    for (const volatile char *each = line; *each; each++)
        size++;
    size_t start = atomic_fetch_add(&log->size, size + 1);
    if (start + size + 1 >= LOG_BYTES)
        return;
    for (size_t i = 0; i <= size; i++)
        log->text[start + i] = (char)(i < size ? line[i] : '\n');
}

const char *cellgate_variables_read(void)
{
    return variables.size < LOG_BYTES ? variables.text : NULL;
}

const char *cellgate_paths_missed(void)
{
    return paths.size < LOG_BYTES ? paths.text : NULL;
}

static atomic_bool stopped;

/* Called when a session's code is about to run, so that it pays nothing for the logs. */
void cellgate_stop_logging(void)
{
    stopped = true;
}

char *getenv(const char *name)
{
    if (!stopped)
        add_line(&variables, name);
    for (char **entry = environ; entry && *entry && *name; entry++) {
        const char *rest = after(*entry, name);
        if (rest && *rest == '=')
            return (char *)rest + 1;
    }
    return NULL;
}

/* No program in a sandbox runs with raised privileges. */
char *secure_getenv(const char *name)
{
    return getenv(name);
}

static void note_miss(const char *path)
{
    if (!stopped && path && (*path != '/' || after(path, "/workspace/") || after(path, "/home/")))
        add_line(&paths, path);
}

/* Each of these functions takes at most three arguments, all in integer registers. */
#define WRAP(name, type, path, failure)                                                            \
    type name(void *first, void *second, void *third)                                              \
    {                                                                                              \
        static type (*_Atomic next)(void *, void *, void *);                                       \
        if (!next)                                                                                 \
            next = (type(*)(void *, void *, void *))dlsym(RTLD_NEXT, #name);                       \
        type result = next(first, second, third);                                                  \
        if (result == (failure))                                                                   \
            note_miss(path);                                                                       \
        return result;                                                                             \
    }

WRAP(access, int, first, -1)
WRAP(open, int, first, -1)
WRAP(stat, int, first, -1)
WRAP(lstat, int, first, -1)
WRAP(fopen, void *, first, NULL)
WRAP(opendir, void *, first, NULL)
WRAP(open64, int, first, -1)
WRAP(stat64, int, first, -1)
WRAP(lstat64, int, first, -1)
WRAP(fopen64, void *, first, NULL)
/* Before glibc 2.33. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WRAP(__xstat64, int, second, -1)
WRAP(__lxstat64, int, second, -1)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
