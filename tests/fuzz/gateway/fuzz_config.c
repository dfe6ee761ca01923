/* Takes the input as a configuration file. */
#include <assert.h>
#include <string.h>

#include "gateway/config/inifile.h"
#include "gateway/config/setting.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_template(const gw_template_config *template)
{
    assert(gw_config_name_is_valid(template->name) && template->image);
    assert(json_is_array(template->seed) && json_is_array(template->allow));
    json_auto_t *limits = sb_limits_to_json(&template->limits);
    assert(sb_limits_from_json(limits, &(sb_limits){0}));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gw_config *config = gw_config_new();
    gw_error error;
    if (gw_config_parse(config, (kp_span){(const char *)data, size}, "fuzz", "/nonexistent",
                        &error))
        for (size_t i = 0; i < config->template_count; i++)
            check_template(&config->templates[i]);
    else
        assert(!strncmp(error.message, "fuzz", 4));
    gw_config_destroy(&config);
    return 0;
}
