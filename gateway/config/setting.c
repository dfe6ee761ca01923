#include "gateway/config/setting.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

#define MAX_KEY_BYTES 64
#define MAX_TYPING_ERRORS 2

static int fold(char letter)
{
    return letter == '-' ? '_' : tolower((unsigned char)letter);
}

const gw_setting *gw_setting_find(const gw_setting *settings, const char *key, const char **member)
{
    for (const gw_setting *setting = settings; setting->key; setting++) {
        size_t same = 0;
        while (setting->key[same] && setting->key[same] == fold(key[same]))
            same++;
        if (!setting->key[same] && (!key[same] || setting->key[same - 1] == '.')) {
            *member = key + same;
            return setting;
        }
    }
    return NULL;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t edit_distance(const char *known, const char *typed)
{
    size_t row[MAX_KEY_BYTES + 1], length = strlen(known);
    assert(length <= MAX_KEY_BYTES);
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (known[i - 1] != fold(*typed));
            diagonal = row[i];
            row[i] = smaller(replaced, smaller(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

const char *gw_setting_suggest(const gw_setting *settings, const char *key)
{
    const char *best = NULL;
    size_t least = MAX_TYPING_ERRORS + 1, length = strlen(key);
    for (const gw_setting *setting = settings; setting->key; setting++) {
        bool lacks_unit = length > MAX_TYPING_ERRORS && !strncmp(setting->key, key, length);
        size_t distance = lacks_unit ? 1 : edit_distance(setting->key, key);
        if (distance < least) {
            least = distance;
            best = setting->key;
        }
    }
    return best;
}

bool gw_setting_apply(const gw_value *value, void *record, const char *where, gw_error *error)
{
    gw_error cause;
    return value->setting->type->read(value, (char *)record + value->setting->offset, &cause) ||
           gw_config_fail(error, "%s %s.", where, cause.message);
}

void gw_settings_set_defaults(const gw_setting *settings, void *record)
{
    for (const gw_setting *setting = settings; setting->key; setting++) {
        gw_value value = {setting, "", setting->fallback, "/"};
        gw_error error;
        bool valid = !setting->fallback || gw_setting_apply(&value, record, "", &error);
        assert(valid);
    }
}

void gw_settings_release(const gw_setting *settings, void *record)
{
    for (const gw_setting *setting = settings; setting->key; setting++)
        if (setting->type->release)
            setting->type->release((char *)record + setting->offset);
}
