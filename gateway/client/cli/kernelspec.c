/* `cellgate kernelspec`: makes the gateway a kernel that Jupyter's tools can start. */
#include "gateway/client/cli/kernelspec.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/bounds.h"
#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/client/cli/remote.h"
#include "gateway/client/cli/sessions.h"
#include "gateway/client/cli/verbs.h"
#include "gateway/config/setting.h"
#include "sandbox/smallfile.h"

#define DEFAULT_NAME "cellgate"
#define GATEWAY_FILE "gateway.json"
#define CALL_LIMIT_S 30

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Where `jupyter kernelspec install` would put it. NULL if there is no home folder. */
static char *folder_for(const gw_arguments *arguments, const char *name)
{
    const struct {
        const char *base, *below;
    } places[] = {{gw_argument(arguments, "prefix"), "/share/jupyter"},
                  {variable("JUPYTER_DATA_DIR"), ""},
                  {variable("XDG_DATA_HOME"), "/jupyter"},
                  {variable("HOME"), "/.local/share/jupyter"}};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        char *folder = NULL;
        if (!places[i].base)
            continue;
        if (asprintf(&folder, "%s%s/kernels/%s", places[i].base, places[i].below, name) < 0)
            gw_must(NULL);
        for (char *letter = strrchr(folder, '/'); *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        return folder;
    }
    return NULL;
}

static bool make_folder(char *path, gw_error *error)
{
    for (char *slash = path; slash;) {
        slash = strchr(slash + 1, '/');
        if (slash)
            *slash = '\0';
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            return gw_fail(error, 500, "io_error", "cannot make %s: %m", path);
        if (slash)
            *slash = '/';
    }
    return true;
}

/* A new file takes the old one's place, so its mode is ours and Jupyter never reads half of it. */
static bool write_file(const char *folder, const char *name, const json_t *value, mode_t mode,
                       gw_error *error)
{
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    snprintf(draft, sizeof draft, "%s/.XXXXXX", folder);
    int fd = mkostemp(draft, O_CLOEXEC);
    bool written = fd >= 0 && json_dumpfd(value, fd, JSON_INDENT(2)) == 0 &&
                   write(fd, "\n", 1) == 1 && fchmod(fd, mode) == 0 && rename(draft, path) == 0;
    if (!written)
        gw_fail(error, 500, "io_error", "cannot write %s: %m", path);
    if (!written && fd >= 0)
        unlink(draft);
    if (fd >= 0)
        close(fd);
    return written;
}

static json_t *fetch(const gw_remote *remote, const char *collection, const char *name,
                     gw_error *error)
{
    kp_buffer_auto path = {0}, answer = {0};
    kp_buffer_add_text(&path, collection);
    gw_remote_add_name(&path, name);
    const gw_call call = {
        .method = "GET", .path = path.data, .answer = &answer, .timeout_s = CALL_LIMIT_S};
    if (!gw_remote_call(remote, &call, error))
        return NULL;
    json_t *model = json_loadb(kp_buffer_span(&answer).data, answer.size, 0, NULL);
    if (!model)
        gw_fail(error, 502, "bad_answer", "%s does not answer as a gateway does",
                gw_remote_url(remote));
    return model;
}

/* The gateway's own kernelspec, which knows the language and whether there is a debugger. `id`
 * gets the whole id of --session, whose start may later fit another session. */
static json_t *fetch_spec(const gw_remote *remote, const gw_arguments *arguments,
                          char id[KP_UUID_SIZE], gw_error *error)
{
    const char *session = gw_argument(arguments, "session");
    const char *name = gw_argument(arguments, "template");
    if (session && !gw_cli_session_find(remote, session, id, error))
        return NULL;
    json_auto_t *kernel = session ? fetch(remote, "/api/kernels/", id, error) : NULL;
    if (session && !kernel)
        return NULL;
    name = session ? sb_json_text(kernel, "name") : name ? name : GW_DEFAULT_TEMPLATE;
    json_auto_t *model = fetch(remote, "/api/kernelspecs/", name, error);
    return model ? json_pack("{s:O*}", "spec", json_object_get(model, "spec")) : NULL;
}

static json_t *make_command(const gw_arguments *arguments, const char *program, const char *id,
                            const json_t *saved)
{
    static const char *const passed[] = {"template", "linger"};
    json_t *argv = gw_must(json_pack("[o, s, s, s]", gw_json_text(kp_span_of(program)), "kernel",
                                     "-f", "{connection_file}"));
    for (size_t i = 0; i < sizeof passed / sizeof *passed; i++)
        if (gw_argument(arguments, passed[i]))
            json_array_append_new(
                argv, json_sprintf("--%s=%s", passed[i], gw_argument(arguments, passed[i])));
    if (gw_argument(arguments, "session"))
        json_array_append_new(
            argv, json_sprintf("--session=%s", *id ? id : gw_argument(arguments, "session")));
    if (gw_argument(arguments, "url"))
        json_array_append_new(argv, json_sprintf("--url=%s", sb_json_text(saved, "url")));
    if (saved)
        json_array_append_new(argv, json_string("--gateway-file={resource_dir}/" GATEWAY_FILE));
    return argv;
}

static json_t *make_spec(const gw_arguments *arguments, const json_t *theirs, json_t *argv)
{
    const char *language = sb_json_text(theirs, "language");
    const char *their_name = sb_json_text(theirs, "display_name");
    const char *display_name = gw_argument(arguments, "display-name");
    const json_t *debugger = json_object_get(json_object_get(theirs, "metadata"), "debugger");
    return gw_must(json_pack(
        "{s:o, s:o, s:s, s:s, s:{s:b}}", "argv", argv, "display_name",
        display_name ? gw_json_text(kp_span_of(display_name))
                     : json_sprintf("%s in cellgate", *their_name ? their_name : "Python 3"),
        "language", *language ? language : "python", "interrupt_mode", "signal", "metadata",
        "debugger", !theirs || json_is_true(debugger)));
}

/* A gateway that is down is no obstacle, but one that refuses would refuse the kernel too. */
static bool install(const gw_arguments *arguments, char *folder, gw_error *error)
{
    gw_remote_auto *remote = gw_remote_open(arguments, GW_REMOTE_RUNNING, error);
    char id[KP_UUID_SIZE] = "";
    json_auto_t *model = remote ? fetch_spec(remote, arguments, id, error) : NULL;
    if (!model && strcmp(error->code, "unreachable") != 0)
        return false;
    if (!model)
        fputs("No gateway answers now, so the kernel is taken to be Python.\n", stderr);
    gw_text_auto *program = realpath("/proc/self/exe", NULL);
    if (!program)
        return gw_fail(error, 500, "io_error", "cannot find this program's path: %m");
    /* With no URL named, the kernel looks for a gateway on this machine each time, or starts one.
     */
    json_auto_t *saved = NULL;
    if (remote && (gw_argument(arguments, "url") || variable("CELLGATE_URL") ||
                   gw_argument(arguments, "token") || variable("CELLGATE_TOKEN")))
        saved = gw_must(json_pack("{s:i, s:o, s:s}", "version", GW_GATEWAY_FILE_VERSION, "url",
                                  gw_json_text(kp_span_of(gw_remote_url(remote))), "token",
                                  gw_remote_token(remote)));
    json_auto_t *spec = make_spec(arguments, json_object_get(model, "spec"),
                                  make_command(arguments, program, id, saved));
    if (!make_folder(folder, error))
        return false;
    char stale[PATH_MAX];
    snprintf(stale, sizeof stale, "%s/" GATEWAY_FILE, folder);
    if (!saved)
        unlink(stale);
    return (!saved || write_file(folder, GATEWAY_FILE, saved, 0600, error)) &&
           write_file(folder, "kernel.json", spec, 0644, error);
}

static int run(const gw_arguments *arguments)
{
    gw_error error;
    double linger_s = 0;
    const char *name = gw_argument(arguments, "name");
    name = name ? name : DEFAULT_NAME;
    if (strcmp(arguments->operands[0], "install") != 0)
        return gw_cli_misuse(arguments, "the only action is install");
    if (!gw_config_name_is_valid(name))
        return gw_cli_misuse(arguments, "--name takes letters, digits, dots, dashes and _");
    if (gw_argument(arguments, "session") && gw_argument(arguments, "template"))
        return gw_cli_misuse(arguments, "give --session or --template, not both");
    if (!gw_argument_number(arguments, "linger", 1, GW_MAX_LINGER_S, &linger_s, &error))
        return gw_cli_misuse(arguments, "%s", error.message);
    gw_text_auto *folder = folder_for(arguments, name);
    if (!folder)
        return gw_cli_misuse(arguments, "HOME is not set, so give --prefix");
    if (!install(arguments, folder, &error))
        return gw_cli_fail(arguments, &error);
    printf("Installed kernelspec %s in %s\n", strrchr(folder, '/') + 1, folder);
    return 0;
}

static const gw_option options[] = {
    {"name", 0, "NAME", "the kernelspec's name (default: " DEFAULT_NAME ")"},
    {"display-name", 0, "TEXT", "what frontends show"},
    {"user", 0, NULL, "install for this user, which is the default"},
    {"prefix", 0, "DIR", "install under DIR/share/jupyter, as for a virtual environment"},
    GW_OPTIONS_KERNEL,
    GW_OPTIONS_REMOTE,
    {0},
};

const gw_verb gw_verb_kernelspec = {
    .name = "kernelspec",
    .summary = "Let Jupyter's tools start sandboxed kernels",
    .synopsis = "install [--name NAME] [--template NAME | --session ID] [--prefix DIR]",
    .description =
        "Installs a kernelspec that runs `cellgate kernel`. `jupyter kernelspec remove` undoes "
        "it.\n"
        "The gateway's URL and token are saved in a file that only you can read. If CELLGATE_URL "
        "is set when a kernel starts it wins, unless you give --url here.",
    .actions = "install",
    .options = options,
    .examples = "cellgate kernelspec install\n"
                "cellgate kernelspec install --name sales --template sales",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
