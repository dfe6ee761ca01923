/* `cellgate doctor`: what `cellgate serve` would find, with the same flags and as the same user. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/client/cli/selftest.h"
#include "gateway/client/cli/verbs.h"
#include "gateway/config/config.h"
#include "sandbox/host.h"
#include "sandbox/image/store.h"
#include "sandbox/smallfile.h"

/* Room for a template's snapshot and a few hibernated sessions. */
#define LEAST_FREE_MB 1024

/* A warning is something that the gateway runs without. */
typedef enum { PASSED, WARNING, FAILED } verdict;

typedef struct {
    json_t *checks;
    verdict worst;
    bool as_json; /* Otherwise each check is printed as it ends. */
} report;

__attribute__((format(printf, 4, 5))) static void note(report *self, const char *name,
                                                       verdict outcome, const char *format, ...)
{
    static const char *const words[] = {"ok", "warning", "failed"};
    char message[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    json_array_append_new(self->checks,
                          gw_must(json_pack("{ssssso}", "name", name, "status", words[outcome],
                                            "message", gw_json_text(kp_span_of(message)))));
    if (outcome > self->worst)
        self->worst = outcome;
    if (!self->as_json) {
        printf("%-8s %-17s %s\n", words[outcome], name, message);
        fflush(stdout);
    }
}

static void check_host(report *self, const gw_config *config, sb_host *host)
{
    sb_error error;
    if (sb_host_probe(config->runtime, config->data_dir, host, &error) < 0) {
        note(self, "runtime", FAILED, "%s", error.text);
        return;
    }
    if (host->runtime->isolates)
        note(self, "runtime", PASSED, "%s, version %s", host->program, host->version);
    else
        note(self, "runtime", WARNING,
             "under %s, code runs on this machine's own kernel: use the runtime runsc for code "
             "that you do not trust",
             host->program);
    if (*host->outdated.text)
        note(self, "security fixes", WARNING, "%s", host->outdated.text);
    if (host->cgroups.version)
        note(self, "cgroups", PASSED, "version %d: memory and CPU limits, and pause",
             host->cgroups.version);
    else
        note(self, "cgroups", WARNING, "no memory or CPU limit, and no pause: %s",
             host->no_cgroups.text);
    if (*host->mke2fs)
        note(self, "volumes", PASSED, "workspaces have a disk limit");
    else
        note(self, "volumes", WARNING, "no disk limit: %s", host->no_volumes.text);
    if (host->checkpoints)
        note(self, "checkpoints", PASSED, "quick starts, hibernation, fork and snapshots");
    else
        note(self, "checkpoints", WARNING, "no hibernation, fork or snapshots: %s",
             host->no_checkpoints.text);
}

static void check_user(report *self, const gw_config *config)
{
    if (geteuid() != 0)
        return;
    const char *name = config->user ? config->user : getpwnam("cellgate") ? "cellgate" : "nobody";
    const struct passwd *account = getpwnam(name);
    if (!account)
        note(self, "user", FAILED, "there is no account %s: run `useradd --system %s`", name, name);
    else if (account->pw_uid == 0)
        note(self, "user", FAILED, "%s is root: give --user an ordinary account", name);
    else if (!strcmp(name, "nobody"))
        note(self, "user", WARNING,
             "the gateway will run as nobody, which other services may share: run `useradd "
             "--system cellgate`");
    else
        note(self, "user", PASSED, "the gateway will run as %s", name);
}

static void check_state_folder(report *self, const char *path)
{
    gw_text_auto *copy = gw_copy_text(path);
    char *nearest = copy;
    struct stat status;
    int result;
    while ((result = stat(nearest, &status)) < 0 && errno == ENOENT)
        nearest = dirname(nearest);
    if (result == 0 && !S_ISDIR(status.st_mode)) {
        result = -1;
        errno = ENOTDIR;
    }
    struct statvfs disk;
    if (result < 0 || faccessat(AT_FDCWD, nearest, W_OK | X_OK, AT_EACCESS) < 0 ||
        statvfs(nearest, &disk) < 0) {
        note(self, "state", FAILED, "cannot write to %s (%s): choose another --state-dir", nearest,
             strerror(errno));
        return;
    }
    unsigned long long free_mb = (unsigned long long)disk.f_bavail * disk.f_frsize >> 20;
    note(self, "state", free_mb < LEAST_FREE_MB ? WARNING : PASSED, "%s has %llu MB free%s", path,
         free_mb, free_mb < LEAST_FREE_MB ? ": make room, or choose another --state-dir" : "");
}

static void check_template(report *self, const char *data_dir, const gw_template_config *template)
{
    char name[GW_NAME_SIZE + 16];
    snprintf(name, sizeof name, "template %s", template->name);
    sb_image image = {0};
    int result = sb_image_open(data_dir, template->image, &image);
    const json_t *kernels = json_object_get(image.manifest, "kernels");
    if (result == -ENOENT)
        note(self, name, FAILED, "there is no image %s: run `cellgate image build %s`",
             template->image, template->image);
    else if (result < 0)
        note(self, name, FAILED, "cannot read the image %s (%s): build or import it again",
             template->image, strerror(-result));
    else if (template->kernel && !json_object_get(kernels, template->kernel))
        note(self, name, FAILED,
             "the image %s has no kernel %s: choose one that `cellgate image list` shows",
             template->image, template->kernel);
    else
        note(self, name, PASSED, "image %s, id %.12s", template->image, image.id);
    sb_image_close(&image);
}

static void note_step(void *self, const char *step, bool passed, const char *message)
{
    note(self, step, passed ? PASSED : FAILED, "%s", message);
}

static void examine(report *self, int argc, char **argv)
{
    gw_error error;
    gw_config_auto *config = gw_config_load(argc, argv, &error);
    if (!config) {
        note(self, "settings", FAILED, "%s", error.message);
        return;
    }
    sb_host host = {0};
    check_host(self, config, &host);
    check_user(self, config);
    if (config->state_dir)
        check_state_folder(self, config->state_dir);
    for (size_t i = 0; i < config->template_count; i++)
        check_template(self, config->data_dir, &config->templates[i]);
    if (self->worst != FAILED)
        gw_selftest_run(config, &host, note_step, self);
}

static int run(int argc, char **argv)
{
    static const char *const endings[] = {"All is well.",
                                          "cellgate can serve. Read the warnings above.",
                                          "cellgate will not work until the failure is fixed."};
    int kept = 0;
    for (int i = 0; i < argc; i++)
        if (strcmp(argv[i], "--json") != 0)
            argv[kept++] = argv[i];
    json_auto_t *checks = gw_must(json_array());
    report self = {.checks = checks, .as_json = kept < argc};
    examine(&self, kept, argv);
    if (self.as_json) {
        json_auto_t *document = json_pack("{sbsO}", "ok", self.worst != FAILED, "checks", checks);
        json_dumpf(document, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        printf("\n%s\n", endings[self.worst]);
    }
    return self.worst == FAILED ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const gw_option options[] = {
    {"config", 0, "FILE", "the gateway's settings; every flag of `cellgate serve` works too"},
    GW_OPTION_JSON,
    {0},
};

const gw_verb gw_verb_doctor = {
    .name = "doctor",
    .summary = "Check this machine, and try a sandbox on it",
    .synopsis = "[--json] [SERVE FLAGS]",
    .description = "Run it as the user who starts the gateway, with the same flags. It checks the "
                   "settings, the runtime, cgroups, disk limits, checkpoints, the account, the "
                   "state folder and each template's image. If none of those fails, it starts a "
                   "sandbox of the default template, runs a cell, and pauses, saves and restores "
                   "the sandbox. That takes a temporary gateway with a folder in $TMPDIR or "
                   "/var/tmp, so a gateway that is running is not disturbed.\n"
                   "The exit code is 1 if a check failed. A warning is something that the gateway "
                   "runs without.",
    .options = options,
    .examples = "sudo cellgate doctor\n"
                "cellgate doctor --config /etc/cellgate.ini --json",
    .run_raw = run,
};
