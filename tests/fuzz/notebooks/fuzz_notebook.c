/* Whatever is read can take parameters and be saved, and what is saved reads back the same. */
#include "notebooks/kernel.h"
#include "notebooks/outputs.h"
#include "notebooks/parameters.h"
#include "tests/fuzz/kernelproto/require.h"

static void save(const nb_notebook *notebook, kp_buffer *file)
{
    kp_buffer_auto line = {0};
    nb_notebook_write(notebook, &line);
    require_strict(kp_buffer_span(&line));
    assert(!strpbrk(line.data, "\r\n"));
    nb_file_write(kp_buffer_span(&line), file);
}

static void inject(nb_notebook *notebook, kp_span file)
{
    static const char *const languages[] = {"python", "r", "bash", "javascript"};
    kp_buffer_auto parameters = {0}, warnings = {0};
    kp_span given = kp_json_get(file, "parameters");
    if (kp_json_type_of(given) == KP_JSON_OBJECT && !kp_json_repair(&parameters, given) &&
        nb_parameters_inject(notebook, kp_buffer_span(&parameters), languages[file.size % 4],
                             &warnings, &(nb_error){0}))
        require_strict(kp_buffer_span(&warnings));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span file = {(const char *)data, size};
    nb_error error = {0};
    nb_notebook_auto *notebook = nb_notebook_read(file, &error);
    if (!notebook) {
        assert(error.message[0]);
        return 0;
    }
    nb_kernel kernel;
    if (nb_kernel_choose(notebook, KP_SPAN("[{\"name\":\"k\",\"language\":\"python\"}]"), &kernel,
                         &error))
        nb_kernel_record(notebook, &kernel);
    inject(notebook, file);
    if (size % 3)
        nb_outputs_clear(notebook);
    kp_buffer_auto first = {0}, second = {0};
    save(notebook, &first);
    nb_notebook_auto *again = nb_notebook_read(kp_buffer_span(&first), &error);
    assert(again && nb_notebook_count(again) == nb_notebook_count(notebook));
    for (size_t i = 0; i < nb_notebook_count(again); i++) {
        kp_buffer_auto before = {0}, after = {0};
        nb_notebook_write_code(notebook, i, &before);
        nb_notebook_write_code(again, i, &after);
        require_equal(kp_buffer_span(&before), kp_buffer_span(&after));
        assert(nb_notebook_cell(again, i)->runs == nb_notebook_cell(notebook, i)->runs);
    }
    save(again, &second);
    require_strict(kp_buffer_span(&second));
    return 0;
}
