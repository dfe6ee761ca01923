/* cellgate-pod. With `install`, as an init container, it copies itself and the assets to the folder
 * that the session's container mounts. Without arguments it is that container's first process, and
 * serves the gateway as service.h describes. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/assets.h"
#include "sandbox/image/kernelspecs.h"
#include "sandbox/image/tree.h"
#include "sandbox/pod/front/sandbox.h"
#include "sandbox/pod/remote_files.h"
#include "sandbox/pod/tcp.h"
#include "sandbox/smallfile.h"
#include "sandbox/stream.h"
#include "sandbox/thread.h"

/* Above the files that one session may have under way. */
#define MAX_CONNECTIONS 320
#define HANDSHAKE_LIMIT_MS 10000
#define ANSWER_LIMIT_MS 60000
#define MAX_PROGRAM_BYTES (64 << 20)
#define MAX_LOGO_BYTES (SB_POD_MAX_MANIFEST_BYTES / 4)
#define PAUSE_MS 50

typedef struct {
    sb_lock lock;
    pod_sandbox sandbox;
    int workspace;
    atomic_int connections;
} front;

typedef struct {
    front *owner;
    int fd;
} visit;

/* The container's variables are the image's, and those that describe this pod and its cluster. */
static json_t *image_env(void)
{
    json_t *env = json_object();
    for (char **entry = environ; *entry; entry++) {
        size_t size = strcspn(*entry, "=");
        if (!(*entry)[size] || !strncmp(*entry, "KUBERNETES_", strlen("KUBERNETES_")))
            continue;
        char *name = strndup(*entry, size);
        json_object_set_new(env, name, json_string(*entry + size + 1));
        free(name);
    }
    json_object_del(env, SB_POD_LOCK_VARIABLE);
    json_object_del(env, "HOSTNAME");
    json_object_del(env, "HOME");
    return env;
}

static json_t *read_base64(int root, const char *path, size_t *budget)
{
    char *bytes;
    size_t size;
    if (sb_tree_read(root, path, *budget, &bytes, &size) < 0)
        return NULL;
    *budget -= size;
    size_t room = sodium_base64_ENCODED_LEN(size, sodium_base64_VARIANT_ORIGINAL);
    char *text = malloc(room);
    json_t *encoded = text ? json_string(sodium_bin2base64(text, room, (unsigned char *)bytes, size,
                                                           sodium_base64_VARIANT_ORIGINAL))
                           : NULL;
    free(text);
    free(bytes);
    return encoded;
}

/* One that is missing, or does not fit in what is left of MAX_LOGO_BYTES, is left out. */
static void add_logos(int root, json_t *kernels)
{
    static const char *const logos[] = {SB_KERNELSPEC_LOGOS};
    size_t budget = MAX_LOGO_BYTES;
    const char *name;
    json_t *spec;
    json_object_foreach (kernels, name, spec) {
        json_t *files = json_object();
        for (size_t i = 0; i < sizeof logos / sizeof *logos; i++) {
            sb_path path = sb_path_of("%s/%s", sb_json_text(spec, "resource_dir"), logos[i]);
            json_object_set_new(files, logos[i], read_base64(root, path.text, &budget));
        }
        json_object_set_new(spec, SB_KERNELSPEC_FILES, files);
    }
}

static void describe(sb_sealed *gateway)
{
    SB_TREE_FD root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_t *env = image_env();
    json_t *kernels = sb_kernelspecs_find(&(sb_image_job){0}, root, env);
    add_logos(root, kernels);
    json_auto_t *manifest = json_pack("{so so}", "env", env, "kernels", kernels);
    char *text = json_dumps(manifest, JSON_COMPACT);
    int32_t size =
        text && strlen(text) <= SB_POD_MAX_MANIFEST_BYTES ? (int32_t)strlen(text) : -EFBIG;
    if (sb_sealed_send(gateway, &size, sizeof size) == 0 && size > 0)
        (void)sb_sealed_send(gateway, text, (size_t)size); /* Nobody is left to tell. */
    free(text);
}

static void serve_request(front *self, sb_sealed *gateway, const sb_pod_request *request)
{
    gateway->deadline_ms = sb_now_ms() + ANSWER_LIMIT_MS;
    int32_t result = request->service == SB_POD_FILES ? 0 : -ENOSYS;
    if (request->service >= SB_POD_START && request->service <= SB_POD_STOP)
        pod_sandbox_serve(&self->sandbox, gateway, request);
    else if (request->service == SB_POD_DESCRIBE)
        describe(gateway);
    else if (sb_sealed_send(gateway, &result, sizeof result) == 0 && result == 0)
        sb_remote_files_serve(gateway, self->workspace);
}

static void serve(void *context)
{
    visit own = *(visit *)context;
    free(context);
    sb_sealed_auto gateway = {.fd = own.fd, .deadline_ms = sb_now_ms() + HANDSHAKE_LIMIT_MS};
    sb_pod_request request;
    if (sb_sealed_answer(&gateway, &own.owner->lock) == 0 &&
        sb_sealed_receive(&gateway, &request, sizeof request) == 0)
        serve_request(own.owner, &gateway, &request);
    own.owner->connections--;
}

static void admit(front *self, int listener)
{
    (void)poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1); /* The accept tells. */
    int fd = sb_tcp_accept(listener);
    if (fd < 0) {
        usleep(PAUSE_MS * 1000);
        return;
    }
    visit *next = ++self->connections <= MAX_CONNECTIONS ? malloc(sizeof *next) : NULL;
    if (next)
        *next = (visit){self, fd};
    if (!next || sb_thread_start(serve, next) < 0) {
        self->connections--;
        free(next);
        close(fd);
    }
}

static int fail(const char *step, int error)
{
    fprintf(stderr, "cellgate-pod: %s: %s\n", step, strerror(error));
    return 1;
}

static int install(const char *own_path)
{
    SB_TREE_FD root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SB_TREE_FD folder = open(SB_GUEST_ASSETS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = root < 0 || folder < 0 ? -errno : sb_assets_write(folder);
    char *program = NULL;
    size_t size;
    if (result == 0)
        result = sb_tree_read(root, own_path, MAX_PROGRAM_BYTES, &program, &size);
    if (result == 0)
        result = sb_tree_write(folder, strrchr(SB_POD_PROGRAM, '/') + 1, program, size);
    free(program);
    if (result == 0 && chmod(SB_POD_PROGRAM, 0755) < 0)
        result = -errno;
    return result < 0 ? fail("writing " SB_GUEST_ASSETS, -result) : 0;
}

static void leave(int signal_number)
{
    _exit(128 + signal_number);
}

int main(int argc, char **argv)
{
    static front self = {.sandbox = POD_NO_SANDBOX};
    if (sodium_init() < 0)
        return fail("starting libsodium", EIO);
    if (argc == 2 && !strcmp(argv[1], "install"))
        return install(argv[0]);
    const char *lock = getenv(SB_POD_LOCK_VARIABLE);
    if (argc > 1 || !lock || strlen(lock) != 2 * sizeof self.lock ||
        sodium_hex2bin((unsigned char *)&self.lock, sizeof self.lock, lock, strlen(lock), NULL,
                       NULL, NULL) < 0)
        return fail("only the gateway starts this program", EINVAL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, leave);
    self.workspace = open(SB_GUEST_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self.workspace < 0)
        return fail(SB_GUEST_WORKSPACE, errno);
    int listener = sb_tcp_listen(NULL, SB_POD_PORT);
    if (listener < 0)
        return fail("listening", -listener);
    for (;;)
        admit(&self, listener);
}
