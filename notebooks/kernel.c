#include "notebooks/kernel.h"

#include <stdio.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

static nb_kernel read_kernel(kp_span object)
{
    nb_kernel kernel;
    kp_json_read_name(kp_json_get(object, "name"), kernel.name, sizeof kernel.name);
    kp_json_read_name(kp_json_get(object, "language"), kernel.language, sizeof kernel.language);
    kp_json_read_name(kp_json_get(object, "display_name"), kernel.display_name,
                      sizeof kernel.display_name);
    return kernel;
}

static nb_kernel named_in(const nb_notebook *notebook)
{
    kp_span metadata = kp_buffer_span(&notebook->metadata);
    nb_kernel kernel = read_kernel(kp_json_get(metadata, "kernelspec"));
    if (!kernel.language[0])
        kp_json_read_name(kp_json_get(kp_json_get(metadata, "language_info"), "name"),
                          kernel.language, sizeof kernel.language);
    /* As "Python3" or "ipython". */
    if (strcasestr(kernel.language, "python"))
        memcpy(kernel.language, "python", sizeof "python");
    return kernel;
}

typedef enum { UNFIT, NOT_RULED_OUT, SAME_LANGUAGE, SAME_KERNEL, SAME_NAME } fitness;

static fitness judge(const nb_kernel *wanted, kp_span offer)
{
    nb_kernel offered = read_kernel(offer);
    bool both_known = wanted->language[0] && offered.language[0];
    if (both_known && strcasecmp(wanted->language, offered.language) != 0)
        return UNFIT;
    if (!strcmp(wanted->name, offered.name))
        return SAME_NAME;
    if (wanted->name[0] && kp_json_is(kp_json_get(offer, "kernel"), wanted->name))
        return SAME_KERNEL;
    return both_known ? SAME_LANGUAGE : NOT_RULED_OUT;
}

bool nb_kernel_choose(const nb_notebook *notebook, kp_span offers, nb_kernel *out, nb_error *error)
{
    nb_kernel wanted = named_in(notebook);
    fitness best = UNFIT;
    kp_span offer;
    for (size_t cursor = 0; kp_json_next(offers, &cursor, NULL, &offer);) {
        fitness fit = judge(&wanted, offer);
        if (fit > best) {
            best = fit;
            *out = read_kernel(offer);
        }
    }
    return best != UNFIT ||
           nb_fail(error,
                   "The notebook is in the language \"%s\", and no template runs that. Add one to "
                   "the gateway's configuration, or name the template to use.",
                   wanted.language);
}

bool nb_kernel_find(kp_span offers, const char *name, nb_kernel *out)
{
    kp_span offer;
    for (size_t cursor = 0; kp_json_next(offers, &cursor, NULL, &offer);) {
        if (kp_json_is(kp_json_get(offer, "name"), name)) {
            *out = read_kernel(offer);
            return true;
        }
    }
    *out = (nb_kernel){0};
    (void)snprintf(out->name, sizeof out->name, "%s", name); /* Cut if long. */
    return false;
}

/* Gives the metadata's member `group` the string `name`, unless it has one. */
static void fill_in(nb_notebook *notebook, const char *group, const char *name, const char *text)
{
    kp_span old = kp_json_get(kp_buffer_span(&notebook->metadata), group);
    if (kp_json_type_of(kp_json_get(old, name)) == KP_JSON_STRING)
        return;
    kp_buffer_auto value = {0};
    kp_json_write_string(&value, kp_span_of(text));
    nb_metadata_set(notebook, group, name, &value);
}

void nb_kernel_record(nb_notebook *notebook, const nb_kernel *kernel)
{
    if (!named_in(notebook).name[0])
        fill_in(notebook, "kernelspec", "language", kernel->language);
    fill_in(notebook, "kernelspec", "name", kernel->name);
    fill_in(notebook, "kernelspec", "display_name", kernel->display_name);
    fill_in(notebook, "language_info", "name", kernel->language);
}
