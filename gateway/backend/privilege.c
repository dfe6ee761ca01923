#include "gateway/backend/privilege.h"

#include <errno.h>
#include <grp.h>
#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/server.h"
#include "sandbox/launcher/builds.h"

#define MAX_OPEN_FILES 524288

static bool choose_user(const gw_config *config, sb_policy *policy, gw_error *error)
{
    policy->user = geteuid();
    policy->group = getegid();
    if (policy->user != 0)
        return true;
    const struct passwd *account = getpwnam(config->user ? config->user : "cellgate");
    if (!account && !config->user)
        account = getpwnam("nobody");
    if (!account || account->pw_uid == 0 || account->pw_gid == 0)
        return gw_fail(error, 500, "no_user",
                       "the gateway does not serve as root, and \"%s\" is no other user: name one "
                       "with --user",
                       config->user ? config->user : "nobody");
    policy->user = account->pw_uid;
    policy->group = account->pw_gid;
    return true;
}

static int open_state(const gw_config *config, sb_policy *policy, sb_error *error)
{
    char temporary[] = "/var/tmp/cellgate-XXXXXX";
    if (!config->state_dir && !mkdtemp(temporary))
        return sb_fail_call(error, -errno, "cannot make a folder in /var/tmp");
    const char *path = config->state_dir ? config->state_dir : temporary;
    char mark[PATH_MAX];
    snprintf(mark, sizeof mark, "%s/FORMAT", path);
    if (config->ephemeral && access(mark, F_OK) == 0)
        return sb_fail(error, -EEXIST,
                       "--ephemeral would erase the state in %s: choose another folder", path);
    int result = sb_state_open(path, policy->user, policy->group, &policy->state, error);
    return result < 0 ? result : sb_assets_install(policy->assets, error);
}

static bool start_launcher(const gw_config *config, gw_split *split, gw_error *error)
{
    sb_policy *policy = &split->policy;
    sb_error cause;
    if (sb_host_probe(config->runtime, config->data_dir, &policy->host, &cause) < 0 ||
        open_state(config, policy, &cause) < 0 ||
        sb_builds_install(policy, config->data_dir, !config->ephemeral, &cause) < 0)
        return gw_fail(error, 500, "cannot_serve", "%s", cause.text);
    sb_template *templates = gw_alloc(config->template_count * sizeof *templates);
    for (size_t i = 0; i < config->template_count; i++) {
        const gw_template_config *template = &config->templates[i];
        templates[i] = (sb_template){template->name, template->image, template->mounts,
                                     template->limits.memory_mb};
    }
    policy->templates = templates;
    policy->template_count = config->template_count;
    policy->data_dir = config->data_dir;
    policy->ephemeral = config->ephemeral;
    int result = split->launcher = sb_launcher_start(policy, &split->keeper);
    policy->templates = NULL;
    free(templates);
    return result >= 0 ||
           gw_fail(error, 500, "cannot_serve", "cannot start the launcher: %s", strerror(-result));
}

/* The folder is shared by the replicas, and the Lease says which of them may write. */
static bool enter_shared_state(const gw_config *config, sb_policy *policy, gw_error *error)
{
    if (config->ephemeral)
        return gw_fail(error, 500, "cannot_serve", "--runtime kubernetes cannot be --ephemeral");
    snprintf(policy->state.path, sizeof policy->state.path, "%s", config->state_dir);
    if (chdir(config->state_dir) == 0 &&
        (mkdir("gateway", 0700) == 0 ? chown("gateway", policy->user, policy->group) == 0
                                     : errno == EEXIST))
        return true;
    return gw_fail(error, 500, "cannot_serve", "cannot use the state folder %s: %m",
                   config->state_dir);
}

static bool become_user(const sb_policy *policy, gw_error *error)
{
    uid_t user = policy->user;
    gid_t group = policy->group;
    umask(077);
    if (chdir("gateway") < 0 ||
        (geteuid() == 0 && (setgroups(0, NULL) < 0 || setresgid(group, group, group) < 0 ||
                            setresuid(user, user, user) < 0)) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return gw_fail(error, 500, "cannot_serve", "cannot become user %u: %m", user);
#ifdef __SANITIZE_ADDRESS__
    /* The leak checker traces the process, which changing its user has ruled out. */
    prctl(PR_SET_DUMPABLE, 1);
#endif
    return true;
}

static void widen_limits(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max < MAX_OPEN_FILES ? files.rlim_max : MAX_OPEN_FILES;
        (void)setrlimit(RLIMIT_NOFILE, &files); /* Fewer only means fewer sessions. */
    }
    /* Workers allocate little, and each arena of their own would stay for good. */
    mallopt(M_ARENA_MAX, 2);
}

bool gw_split_off_launcher(const gw_config *config, gw_split *split, gw_error *error)
{
    pid_t parent = getppid();
    *split = (gw_split){
        .launcher = -1, .listener = -1, .remote = !strcmp(config->runtime, "kubernetes")};
    widen_limits();
    if (!choose_user(config, &split->policy, error) ||
        !(split->remote ? enter_shared_state(config, &split->policy, error)
                        : start_launcher(config, split, error)) ||
        (split->listener = gw_http_listen(config, error)) < 0 ||
        !become_user(&split->policy, error))
        return false;
    /* Changing the user clears this, so it comes last. */
    return !config->ephemeral || (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent) ||
           gw_fail(error, 500, "cannot_serve", "the process that started this one has ended");
}

void gw_split_end(gw_split *split)
{
    if (split->listener >= 0)
        close(split->listener);
    if (split->launcher >= 0)
        close(split->launcher);
    if (split->keeper > 0)
        waitpid(split->keeper, NULL, 0);
}
