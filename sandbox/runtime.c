#include "sandbox/runtime.h"

#include <assert.h>
#include <string.h>

#include "sandbox/stage.h"

#define MAX_ARGUMENTS 32

static const sb_runtime runtimes[] = {
    {
        .name = "runsc",
        .isolates = true,
        .checkpoints = true,
        /* The cgroup is ours, and the root is read-only, so it needs no overlay. */
        .flags = (const char *const[]){"--network=none", "--ignore-cgroups", "--overlay2=none",
                                       "--platform=systrap", NULL},
    },
    {
        .name = "crun",
        /* It will not manage cgroups that mix v1 and v2, and looks for that mix even when it is
         * told to manage none. The cgroup is ours. */
        .hidden = "/sys/fs/cgroup/unified",
        .flags = (const char *const[]){"--cgroup-manager=disabled", NULL},
    },
    {.name = "runc", .keeps_cgroups = true, .flags = (const char *const[]){NULL}},
};

const sb_runtime *sb_runtime_named(const char *name)
{
    for (size_t i = 0; i < sizeof runtimes / sizeof *runtimes; i++)
        if (!strcmp(runtimes[i].name, name))
            return &runtimes[i];
    return NULL;
}

int sb_runtime_run(const sb_runtime *runtime, const char *program, const char *const *command,
                   const char *id, sb_program *run, sb_error *error)
{
    const char *argv[MAX_ARGUMENTS] = {program, "--root=" SB_STAGE_SANDBOX "/runtime"};
    size_t count = 2;
    for (const char *const *flag = runtime->flags; *flag; flag++)
        argv[count++] = *flag;
    while (*command)
        argv[count++] = *command++;
    argv[count++] = id;
    assert(count < MAX_ARGUMENTS);
    run->argv = argv;
    run->is_gvisor = runtime->isolates;
    int result = sb_program_run(run, error);
    run->argv = NULL;
    return result;
}
