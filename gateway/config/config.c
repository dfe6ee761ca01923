/* The flags and the environment, and the order in which the sources apply. */
#include "gateway/config/config.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/config/inifile.h"
#include "gateway/config/setting.h"

#define TOKEN_VARIABLE "CELLGATE_TOKEN"
#define MAX_FLAG_BYTES 300

typedef struct {
    char key[MAX_FLAG_BYTES];
    char *text;
} flag;

/* The key as it is typed after the two dashes. */
static void spell_flag(const char *key, char out[static MAX_FLAG_BYTES])
{
    snprintf(out, MAX_FLAG_BYTES, "%s%s", key, strchr(key, '.') ? "NAME" : "");
    for (char *at = out; (at = strchr(at, '_'));)
        *at = '-';
}

static const gw_setting *setting_at(size_t index)
{
    const char *member;
    for (const gw_setting *setting = gw_gateway_settings; setting->key; setting++)
        if (index-- == 0)
            return setting;
    for (const gw_setting *setting = gw_template_settings; setting->key; setting++)
        if (!gw_setting_find(gw_gateway_settings, setting->key, &member) && index-- == 0)
            return setting;
    return NULL;
}

bool gw_config_option_at(size_t index, gw_option *out)
{
    static char name[MAX_FLAG_BYTES], help[MAX_FLAG_BYTES];
    if (index == 0) {
        *out = (gw_option){"config", 0, "FILE", "read settings from an INI file"};
        return true;
    }
    const gw_setting *setting = setting_at(index - 1);
    if (!setting)
        return false;
    spell_flag(setting->key, name);
    if (setting->type->operand && setting->fallback && *setting->fallback)
        snprintf(help, sizeof help, "%s (default: %s)", setting->help, setting->fallback);
    else
        snprintf(help, sizeof help, "%s", setting->help);
    *out = (gw_option){name, 0, setting->type->operand, help};
    return true;
}

/* Takes --key=value or --key value from the front of `*arguments`. */
static bool take_flag(char ***arguments, char **end, flag *out, gw_error *error)
{
    char *argument = *(*arguments)++, *equals = strchr(argument, '=');
    /* The stray word is not quoted, since it may be a token. */
    if (strncmp(argument, "--", 2) != 0)
        return gw_config_fail(error, "Every argument must be --FLAG VALUE or --FLAG=VALUE.");
    size_t length = strcspn(argument + 2, "=");
    if (length >= sizeof out->key)
        return gw_config_fail(error, "The flag %.100s... is too long.", argument);
    snprintf(out->key, sizeof out->key, "%.*s", (int)length, argument + 2);
    if (!equals && (*arguments == end || !strncmp(**arguments, "--", 2)))
        out->text = NULL;
    else
        out->text = equals ? equals + 1 : *(*arguments)++;
    return true;
}

static bool refuse_flag(const char *key, gw_error *error)
{
    const char *meant = gw_setting_suggest(gw_gateway_settings, key);
    if (!meant && !(meant = gw_setting_suggest(gw_template_settings, key)))
        return gw_config_fail(error, "There is no flag --%s. --help lists them.", key);
    char spelt[MAX_FLAG_BYTES];
    spell_flag(meant, spelt);
    return gw_config_fail(error, "There is no flag --%s. Did you mean --%s?", key, spelt);
}

static bool apply_flag(gw_config *config, const flag *given, const char *folder, gw_error *error)
{
    /* A key of both tables is the pool, and the template's own value is the one that counts. */
    gw_value value = {.text = given->text, .folder = folder};
    value.setting = gw_setting_find(gw_template_settings, given->key, &value.member);
    void *record = value.setting ? (void *)config->templates : config;
    if (!value.setting)
        value.setting = gw_setting_find(gw_gateway_settings, given->key, &value.member);
    if (!value.setting)
        return refuse_flag(given->key, error);
    if (!value.text && value.setting->type->operand)
        return gw_config_fail(error, "--%s needs a value: %s.", given->key,
                              value.setting->type->operand);
    value.text = value.text ? value.text : "yes";
    char where[MAX_FLAG_BYTES + 2];
    snprintf(where, sizeof where, "--%s", given->key);
    bool applied = gw_setting_apply(&value, record, where, error);
    /* Every user of the machine can read a process's arguments. */
    if (given->text && (value.setting->type->traits & GW_VALUE_SECRET))
        memset(given->text, 'x', strlen(given->text));
    return applied;
}

static bool apply_file(gw_config *config, char **arguments, char **end, const char *folder,
                       gw_error *error)
{
    gw_text_auto *path = NULL;
    for (flag given = {0}; arguments < end;) {
        if (!take_flag(&arguments, end, &given, error))
            return false;
        if (strcmp(given.key, "config") != 0)
            continue;
        if (path || !given.text || !*given.text)
            return gw_config_fail(error, "--config takes one file, once.");
        path = gw_config_path(folder, given.text);
    }
    return !path || gw_config_parse_file(config, path, error);
}

static bool apply_environment(gw_config *config, gw_error *error)
{
    char *token = getenv(TOKEN_VARIABLE);
    if (!token || !*token)
        return true;
    gw_value value = {.text = token};
    value.setting = gw_setting_find(gw_gateway_settings, "token", &value.member);
    bool applied = gw_setting_apply(&value, config, TOKEN_VARIABLE, error);
    /* No program that the gateway starts has any use for it. */
    memset(token, 'x', strlen(token));
    unsetenv(TOKEN_VARIABLE);
    return applied;
}

static bool apply_flags(gw_config *config, char **arguments, char **end, const char *folder,
                        gw_error *error)
{
    for (flag given = {0}; arguments < end;)
        if (!take_flag(&arguments, end, &given, error) ||
            (strcmp(given.key, "config") != 0 && !apply_flag(config, &given, folder, error)))
            return false;
    return true;
}

char *gw_config_default_state_dir(void)
{
    const char *base = getenv("XDG_STATE_HOME");
    if (geteuid() == 0)
        return gw_copy_text("/var/lib/cellgate/state");
    return base && *base == '/' ? gw_config_path(base, "cellgate")
                                : gw_config_path("/", "~/.local/state/cellgate");
}

static bool check_tls(const gw_config *config, gw_error *error)
{
    return !config->tls_cert == !config->tls_key ||
           gw_config_fail(error, "Give both tls_cert and tls_key, or neither.");
}

gw_config *gw_config_load(int argc, char **argv, gw_error *error)
{
    gw_text_auto *folder = getcwd(NULL, 0);
    if (!folder) {
        gw_config_fail(error, "The current folder cannot be used: %s.", strerror(errno));
        return NULL;
    }
    gw_config *config = gw_config_new();
    if (!apply_file(config, argv + 1, argv + argc, folder, error) ||
        !apply_environment(config, error) ||
        !apply_flags(config, argv + 1, argv + argc, folder, error) || !check_tls(config, error)) {
        gw_config_destroy(&config);
        return NULL;
    }
    if (config->templates[0].pool == GW_POOL_OF_GATEWAY)
        config->templates[0].pool = config->pool;
    config->pool = config->templates[0].pool;
    if (!config->state_dir && !config->ephemeral)
        config->state_dir = gw_config_default_state_dir();
    return config;
}
