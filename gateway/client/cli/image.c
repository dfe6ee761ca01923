/* `cellgate image`: builds, imports, lists and removes images. It needs no running gateway. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/client/cli/verbs.h"
#include "sandbox/image/build.h"
#include "sandbox/image/import.h"
#include "sandbox/image/layout.h"
#include "sandbox/image/store.h"

typedef struct {
    const char *data_dir, *name, *archive;
    sb_image_plan plan;
    sb_image_job job;
    bool json;
} request;

static void print_progress(const char *line)
{
    fprintf(stderr, "%s\n", line);
}

static void print_joined(const json_t *strings)
{
    const json_t *item;
    size_t i;
    json_array_foreach (strings, i, item)
        printf("%s%s", i ? ", " : "", json_string_value(item));
}

static double megabytes(const json_t *manifest)
{
    return json_number_value(json_object_get(manifest, "size_bytes")) / (1 << 20);
}

static int announce(const request *self)
{
    sb_image image;
    int result = sb_image_open(self->data_dir, self->name, &image);
    if (result < 0)
        return result;
    printf("Image %s is ready: %.12s, %.0f MB\n", self->name, image.id, megabytes(image.manifest));
    if (json_object_size(json_object_get(image.manifest, "kernels")) == 0)
        print_progress("Warning: no Jupyter kernelspec was found in it. Install one in the image, "
                       "such as ipykernel's, before a session uses it.");
    sb_image_close(&image);
    return 0;
}

static int make_image(request *self)
{
    if (!self->plan.recipe)
        self->plan.recipe = sb_image_recipe_is_built_in(self->name) ? self->name : "python3";
    sb_draft draft;
    int result = sb_draft_begin(&self->job, self->data_dir, &draft);
    if (result == 0)
        result = self->archive ? sb_image_import(&self->job, &draft, self->archive)
                               : sb_image_build(&self->job, &draft, &self->plan);
    if (result == 0)
        result = sb_draft_commit(&self->job, &draft, self->name);
    sb_draft_end(&draft);
    return result < 0 ? result : announce(self);
}

static const char *text_or(const json_t *row, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(row, key));
    return text ? text : otherwise;
}

static int list_images(request *self)
{
    json_auto_t *rows = NULL;
    int result = sb_catalog_list(self->data_dir, &rows);
    if (result < 0)
        return result;
    if (self->json) {
        json_auto_t *document = json_pack("{sO}", "images", rows);
        return json_dumpf(document, stdout, JSON_INDENT(2)) < 0 || puts("") < 0 ? -EIO : 0;
    }
    printf("%-20s %-12s %9s  %-20s  %s\n", "NAME", "ID", "SIZE", "CREATED", "KERNELS");
    const json_t *row;
    size_t i;
    json_array_foreach (rows, i, row) {
        printf("%-20s %-12.12s %6.0f MB  %-20s  ", text_or(row, "name", "(no name)"),
               text_or(row, "id", ""), megabytes(row), text_or(row, "created_at", ""));
        print_joined(json_object_get(row, "kernels"));
        puts(text_or(row, "error", ""));
    }
    return 0;
}

static int remove_image(request *self)
{
    json_auto_t *kept_for = NULL;
    int result = sb_catalog_remove(self->data_dir, self->name, &kept_for);
    if (result == -ENOENT) {
        char folders[SB_DATA_DIRS_MAX][PATH_MAX];
        sb_data_dirs(self->data_dir, folders);
        return sb_image_job_fail(&self->job, result,
                                 "no image is named %s in %s; see `cellgate image list`",
                                 self->name, folders[0]);
    }
    if (result < 0)
        return result;
    printf("Removed %s", self->name);
    if (json_array_size(kept_for) > 0)
        printf(". Its content is kept while these use it: ");
    print_joined(kept_for);
    putchar('\n');
    return 0;
}

typedef struct {
    const char *name, *operands;
    const char *flags; /* Beside --data-dir. */
    int operand_count;
    int (*run)(request *self);
} action;

static const action actions[] = {
    {"build", "a NAME", "max-size-mb recipe requirements packages", 1, make_image},
    {"import", "a NAME and an ARCHIVE", "max-size-mb", 2, make_image},
    {"list", "no operand", "json", 0, list_images},
    {"rm", "a NAME", "", 1, remove_image},
};

static int parse_size(request *self, const char *text)
{
    char *end;
    long long size_mb = strtoll(text, &end, 10);
    if (*end || size_mb < 1 || size_mb > INT_MAX)
        return sb_image_job_fail(&self->job, -EINVAL, "--max-size-mb takes a positive number");
    self->job.max_bytes = (uint64_t)size_mb << 20;
    return 0;
}

static int parse_flags(request *self, const action *chosen, const gw_arguments *arguments)
{
    for (size_t i = 0; i < arguments->given_count; i++) {
        const char *name = arguments->given[i].name;
        if (strcmp(name, "data-dir") != 0 && !strstr(chosen->flags, name))
            return sb_image_job_fail(&self->job, -EINVAL, "%s does not take --%s", chosen->name,
                                     name);
        size_t later = i + 1;
        if (strcmp(name, "json") != 0 &&
            (!*arguments->given[i].value || gw_argument_next(arguments, name, &later)))
            return sb_image_job_fail(&self->job, -EINVAL, "--%s takes one value, once", name);
    }
    self->json = gw_argument(arguments, "json");
    self->data_dir = gw_argument(arguments, "data-dir");
    self->plan.recipe = gw_argument(arguments, "recipe");
    self->plan.requirements = gw_argument(arguments, "requirements");
    self->plan.packages = gw_argument(arguments, "packages");
    const char *size = gw_argument(arguments, "max-size-mb");
    return size ? parse_size(self, size) : 0;
}

static int parse(request *self, const action *chosen, const gw_arguments *arguments)
{
    if (parse_flags(self, chosen, arguments) < 0)
        return -EINVAL;
    if (arguments->operand_count - 1 != chosen->operand_count)
        return sb_image_job_fail(&self->job, -EINVAL, "%s takes %s", chosen->name,
                                 chosen->operands);
    self->name = chosen->operand_count > 0 ? arguments->operands[1] : NULL;
    self->archive = chosen->operand_count > 1 ? arguments->operands[2] : NULL;
    if (self->name && !sb_image_name_is_valid(self->name))
        return sb_image_job_fail(&self->job, -EINVAL,
                                 "\"%.100s\" cannot be an image's name: use up to 63 letters, "
                                 "digits, dots, dashes and underscores, starting with a letter "
                                 "or digit",
                                 self->name);
    return 0;
}

static int run(const gw_arguments *arguments)
{
    const action *chosen = actions;
    while (strcmp(chosen->name, arguments->operands[0]) != 0)
        chosen++;
    request self = {.job = {.max_bytes = SB_IMAGE_DEFAULT_MAX_BYTES,
                            .max_entries = SB_IMAGE_DEFAULT_MAX_ENTRIES,
                            .progress = print_progress}};
    if (parse(&self, chosen, arguments) < 0)
        return gw_cli_misuse(arguments, "%s", self.job.error);
    int result = chosen->run(&self);
    if (result < 0)
        fprintf(stderr, "cellgate image: %s\n",
                *self.job.error ? self.job.error : strerror(-result));
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const gw_option options[] = {
    {"recipe", 0, "R",
     "python3, javascript, bash, r, or a folder of your own (default: NAME if it is one of those, "
     "otherwise python3)"},
    {"requirements", 0, "FILE", "pip requirements to install after the recipe"},
    {"packages", 0, "LIST", "Debian packages to add: names with commas between, or a file"},
    {"max-size-mb", 0, "N", "refuse an image that unpacks to more (default: 32768)"},
    {"data-dir", 0, "DIR",
     "where images are kept (default: $CELLGATE_DATA_DIR, or else /var/lib/cellgate for root and "
     "~/.local/share/cellgate for others)"},
    GW_OPTION_JSON,
    {0},
};

const gw_verb gw_verb_image = {
    .name = "image",
    .summary = "Build, import, list and remove images",
    .synopsis = "build NAME [--recipe R] [--requirements FILE] [--packages LIST]\n"
                "import NAME ARCHIVE\n"
                "list [--json]\n"
                "rm NAME",
    .description =
        "build makes a Debian image. The recipe and its packages run as root: use ones you trust.\n"
        "import takes an OCI or `docker save` archive: a file, a folder, or - for standard input.\n"
        "rm drops a name, and the content too unless a gateway's state folder still uses it.",
    .actions = "build import list rm",
    .options = options,
    .examples = "cellgate image build science --requirements requirements.txt\n"
                "docker save my/kernel | cellgate image import mine -",
    .least_operands = 1,
    .most_operands = -1,
    .run = run,
};
