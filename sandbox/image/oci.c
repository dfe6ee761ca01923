#include "sandbox/image/oci.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/image/digest.h"
#include "sandbox/image/layout.h"
#include "sandbox/image/tree.h"
#include "sandbox/image/unpack.h"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#error "gVisor runs on amd64 and arm64 only"
#endif

#define DOCUMENT_MAX_BYTES (4u << 20)
#define MAX_LAYERS 256
#define MAX_NESTED_INDEXES 8
#define DIGEST_PREFIX "sha256:"

typedef struct {
    sb_image_job *job;
    int layout_fd;
    json_t *config;
    /* Each is {path, sha256}, or {path, diff_id} where the layout gives no digest of the file. */
    json_t *layers;
} reader;

static const char *text_or_empty(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static const char *text_of(const json_t *object, const char *key)
{
    return text_or_empty(json_object_get(object, key));
}

static int fail_file(reader *self, int error, const char *path)
{
    return sb_image_job_fail(self->job, error, "cannot read \"%.300s\" in the archive: %s", path,
                             error == -EPROTO ? "it is not valid JSON" : strerror(-error));
}

/* Returns a descriptor at the start of a file whose digest is right. */
static int open_checked(reader *self, const char *path, const char *expected, bool decompress)
{
    char actual[SB_IMAGE_ID_SIZE];
    int fd = sb_tree_open_file(self->layout_fd, path);
    if (fd < 0)
        return fail_file(self, fd, path);
    int result = decompress ? sb_unpack_diff_id(self->job, fd, actual) : sb_digest_file(fd, actual);
    if (result < 0 && !decompress)
        result = fail_file(self, result, path);
    if (result == 0 && strcmp(actual, expected) != 0)
        result =
            sb_image_job_fail(self->job, -EBADMSG,
                              "\"%.300s\" does not match its digest; save the image again", path);
    if (result == 0 && lseek(fd, 0, SEEK_SET) < 0)
        result = fail_file(self, -errno, path);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

static int read_checked(reader *self, const char *path, const char *sha256, json_t **out)
{
    SB_TREE_FD fd = open_checked(self, path, sha256, false);
    if (fd < 0)
        return fd;
    int result = sb_tree_read_json(self->layout_fd, path, DOCUMENT_MAX_BYTES, out);
    return result < 0 ? fail_file(self, result, path) : 0;
}

static const char *hex_of(reader *self, const char *digest)
{
    size_t prefix = strlen(DIGEST_PREFIX);
    if (!strncmp(digest, DIGEST_PREFIX, prefix) && sb_image_id_is_valid(digest + prefix))
        return digest + prefix;
    (void)sb_image_job_fail(self->job, -EBADMSG, "\"%.100s\" is not a SHA-256 digest", digest);
    return NULL;
}

static int read_blob(reader *self, const json_t *descriptor, json_t **out)
{
    const char *hex = hex_of(self, text_of(descriptor, "digest"));
    char path[128];
    if (!hex)
        return -EBADMSG;
    snprintf(path, sizeof path, "blobs/sha256/%s", hex);
    return read_checked(self, path, hex, out);
}

/* An absent platform fits. Attestations name the platform "unknown" and so do not. */
static bool fits_this_machine(const json_t *platform)
{
    const char *os = text_of(platform, "os"), *architecture = text_of(platform, "architecture");
    return (!*os || !strcmp(os, "linux")) &&
           (!*architecture || !strcmp(architecture, ARCHITECTURE));
}

static int fail_several(reader *self)
{
    return sb_image_job_fail(self->job, -EINVAL,
                             "the archive holds several images; save only the one to import");
}

static int descend(reader *self, const json_t *index, json_t **out)
{
    const json_t *chosen = NULL, *entry;
    size_t i;
    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        if (!fits_this_machine(platform) || json_object_get(entry, "artifactType"))
            continue;
        /* One image may stand under several tags, and in variants, of which the first is taken. */
        if (!chosen)
            chosen = entry;
        else if (strcmp(text_of(chosen, "digest"), text_of(entry, "digest")) != 0 &&
                 !strcmp(text_of(json_object_get(chosen, "platform"), "variant"),
                         text_of(platform, "variant")))
            return fail_several(self);
    }
    if (!chosen)
        return sb_image_job_fail(self->job, -ENOEXEC,
                                 "the archive has no image for linux/" ARCHITECTURE);
    return read_blob(self, chosen, out);
}

static int read_oci(reader *self, json_t *index)
{
    json_auto_t *manifest = json_incref(index);
    for (int depth = 0; json_object_get(manifest, "manifests"); depth++) {
        if (depth == MAX_NESTED_INDEXES)
            return sb_image_job_fail(self->job, -ELOOP, "the archive's indexes nest too deeply");
        json_auto_t *outer = manifest;
        manifest = NULL;
        int result = descend(self, outer, &manifest);
        if (result < 0)
            return result;
    }
    const json_t *layer;
    size_t i;
    json_array_foreach (json_object_get(manifest, "layers"), i, layer) {
        const char *hex = hex_of(self, text_of(layer, "digest"));
        if (!hex)
            return -EBADMSG;
        if (json_array_append_new(
                self->layers, json_pack("{ss+ss}", "path", "blobs/sha256/", hex, "sha256", hex)))
            return -ENOMEM;
    }
    return read_blob(self, json_object_get(manifest, "config"), &self->config);
}

static int read_docker(reader *self, const json_t *manifests)
{
    if (json_array_size(manifests) > 1)
        return fail_several(self);
    const json_t *manifest = json_array_get(manifests, 0), *layer;
    /* The configuration is named for its digest: HEX.json, sha256:HEX or blobs/sha256/HEX. */
    const char *path = text_of(manifest, "Config"), *name = basename(path);
    char sha256[SB_IMAGE_ID_SIZE];
    snprintf(sha256, sizeof sha256, "%s", strchr(name, ':') ? strchr(name, ':') + 1 : name);
    int result = read_checked(self, path, sha256, &self->config);
    if (result < 0)
        return result;
    const json_t *ids = json_object_get(json_object_get(self->config, "rootfs"), "diff_ids");
    if (json_array_size(ids) != json_array_size(json_object_get(manifest, "Layers")))
        return sb_image_job_fail(self->job, -EBADMSG,
                                 "the manifest and the configuration list different layers");
    size_t i;
    json_array_foreach (json_object_get(manifest, "Layers"), i, layer) {
        const char *hex = hex_of(self, text_or_empty(json_array_get(ids, i)));
        if (!hex)
            return -EBADMSG;
        if (json_array_append_new(
                self->layers, json_pack("{ssss}", "path", text_or_empty(layer), "diff_id", hex)))
            return -ENOMEM;
    }
    return 0;
}

static int read_layout(reader *self)
{
    json_auto_t *top = NULL;
    int result = sb_tree_read_json(self->layout_fd, "index.json", DOCUMENT_MAX_BYTES, &top);
    if (result != -ENOENT)
        return result < 0 ? fail_file(self, result, "index.json") : read_oci(self, top);
    result = sb_tree_read_json(self->layout_fd, "manifest.json", DOCUMENT_MAX_BYTES, &top);
    if (result != -ENOENT)
        return result < 0 ? fail_file(self, result, "manifest.json") : read_docker(self, top);
    return sb_image_job_fail(self->job, -EINVAL,
                             "the archive has neither index.json nor manifest.json; make it with "
                             "`docker save`, not `docker export`");
}

static int apply_layer(reader *self, sb_unpacker *unpacker, size_t position)
{
    const json_t *layer = json_array_get(self->layers, position);
    const char *path = text_of(layer, "path"), *diff_id = text_of(layer, "diff_id");
    sb_image_job_report(self->job, "Unpacking layer %zu of %zu", position + 1,
                        json_array_size(self->layers));
    SB_TREE_FD fd =
        open_checked(self, path, *diff_id ? diff_id : text_of(layer, "sha256"), *diff_id != '\0');
    if (fd < 0)
        return fd;
    int result = position > 0 ? sb_unpack_whiteouts(unpacker, fd) : 0;
    if (result < 0)
        return result;
    return lseek(fd, 0, SEEK_SET) < 0 ? fail_file(self, -errno, path)
                                      : sb_unpack_files(unpacker, fd);
}

static int copy_environment(const json_t *config, json_t *env)
{
    const json_t *setting;
    size_t i;
    json_array_foreach (json_object_get(json_object_get(config, "config"), "Env"), i, setting) {
        const char *text = text_or_empty(setting), *equals = strchr(text, '=');
        if (!equals || equals == text)
            continue;
        char *name = strndup(text, (size_t)(equals - text));
        int result = json_object_set_new(env, name, json_string(equals + 1));
        free(name);
        if (result < 0)
            return -ENOMEM;
    }
    return 0;
}

static int unpack_image(reader *self, int root_fd, json_t *env)
{
    int result = read_layout(self);
    if (result < 0)
        return result;
    if (!fits_this_machine(self->config))
        return sb_image_job_fail(
            self->job, -ENOEXEC, "the image is for %.40s/%.40s; save it for linux/" ARCHITECTURE,
            text_of(self->config, "os"), text_of(self->config, "architecture"));
    size_t count = json_array_size(self->layers);
    if (count == 0 || count > MAX_LAYERS)
        return sb_image_job_fail(self->job, -EINVAL,
                                 "the image has %zu layers; it must have 1 to %d", count,
                                 MAX_LAYERS);
    sb_unpacker unpacker = {.job = self->job, .root_fd = root_fd};
    for (size_t i = 0; result == 0 && i < count; i++)
        result = apply_layer(self, &unpacker, i);
    return result < 0 ? result : copy_environment(self->config, env);
}

int sb_oci_unpack(sb_image_job *job, int layout_fd, int root_fd, json_t *env)
{
    reader self = {.job = job, .layout_fd = layout_fd, .layers = json_array()};
    int result = self.layers ? unpack_image(&self, root_fd, env) : -ENOMEM;
    json_decref(self.config);
    json_decref(self.layers);
    return result;
}
