#include "sandbox/runsc.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/image/layout.h"
#include "sandbox/program.h"
#include "sandbox/smallfile.h"

#define DATE_DIGITS 8

typedef struct {
    sb_runsc *builds;
    size_t count;
    sb_error error; /* Why the last program that was found does not run. */
} search;

long sb_runsc_release(const char *version)
{
    /* Digits that touch a letter are part of a commit's hash. */
    for (const char *date = version; (date = strstr(date, "20")); date++)
        if (strspn(date, "0123456789") == DATE_DIGITS &&
            !isalpha((unsigned char)date[DATE_DIGITS]) &&
            (date == version || !isalnum((unsigned char)date[-1])))
            return strtol(date, NULL, 10);
    return 0;
}

static bool has_validation_flag(const char *program)
{
    sb_error ignored;
    const char *argv[] = {program, "--restore-spec-validation=ignore", "--version", NULL};
    return sb_program_run(&(sb_program){.argv = argv, .limit_s = SB_VERSION_LIMIT_S}, &ignored) ==
           0;
}

static void consider(search *self, const char *path)
{
    if (self->count == SB_RUNSC_MAX_INSTALLED)
        return;
    sb_runsc *build = &self->builds[self->count];
    struct stat status;
    if (!realpath(path, build->program) || stat(build->program, &status) < 0 ||
        !S_ISREG(status.st_mode) || access(build->program, X_OK) < 0)
        return;
    for (size_t i = 0; i < self->count; i++)
        if (!strcmp(self->builds[i].program, build->program))
            return;
    if (sb_program_version(build->program, build->version, sizeof build->version, &self->error) < 0)
        return;
    build->release = sb_runsc_release(build->version);
    if (!build->release && has_validation_flag(build->program))
        build->release = SB_RUNSC_VALIDATION_FLAG;
    self->count++;
}

static bool consider_setting(search *self)
{
    const char *chosen = getenv("CELLGATE_RUNSC");
    if (!chosen || !*chosen)
        return false;
    consider(self, chosen);
    return true;
}

static void consider_folders(search *self, const char *data_dir)
{
    char folders[SB_DATA_DIRS_MAX][PATH_MAX];
    size_t count = sb_data_dirs(data_dir, folders);
    for (size_t i = 0; i < count; i++)
        consider(self, sb_path_of("%s/runsc/runsc", folders[i]).text);
    for (const char *rest = getenv("PATH"); rest && *rest; rest += strspn(rest, ":")) {
        int size = (int)strcspn(rest, ":");
        /* A relative entry would let the working folder choose a program that root runs. */
        if (*rest == '/')
            consider(self, sb_path_of("%.*s/runsc", size, rest).text);
        rest += size;
    }
}

size_t sb_runsc_list(const char *data_dir, sb_runsc out[SB_RUNSC_MAX_INSTALLED])
{
    search self = {.builds = out};
    consider_setting(&self);
    consider_folders(&self, data_dir);
    return self.count;
}

int sb_runsc_choose(const char *data_dir, sb_runsc *out, sb_error *error)
{
    sb_runsc builds[SB_RUNSC_MAX_INSTALLED];
    search self = {.builds = builds};
    if (!consider_setting(&self))
        consider_folders(&self, data_dir);
    if (self.count == 0 && *self.error.text)
        return sb_fail(error, -EIO, "%s", self.error.text);
    if (self.count == 0)
        return sb_fail(error, -ENOENT,
                       "gVisor's runsc was not found: run ./run --prepare, install the package "
                       "runsc, or set CELLGATE_RUNSC to its path");
    *out = builds[0];
    for (size_t i = 1; i < self.count; i++)
        if (builds[i].release > out->release)
            *out = builds[i];
    return 0;
}
