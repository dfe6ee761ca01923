/* How a setting is described. The file, the flags, the defaults and --help all follow from the
 * tables in settings.c: a new setting is a field in config.h, a row there, and a row in
 * docs/configuration.md. */
#pragma once

#include "gateway/config/config.h"
#include "kernelproto/buffer.h"

#define GW_MAX_SECTIONS 1024 /* Of one kind. */

typedef struct gw_setting gw_setting;

typedef struct {
    const gw_setting *setting;
    const char *member; /* What follows the dot in a key such as env.NAME. */
    const char *text;
    const char *folder; /* Where relative paths start. */
} gw_value;

enum {
    GW_VALUE_LIST = 1,      /* It adds to the field, so its key may repeat. */
    GW_VALUE_LINES = 2,     /* In the file, more deeply indented lines continue it. */
    GW_VALUE_VERBATIM = 4,  /* Quotes and comments are part of it. */
    GW_VALUE_FREE_TEXT = 8, /* What looks like a comment might be part of it, and needs quotes. */
    GW_VALUE_SECRET = 16,   /* Wiped from the arguments and never quoted. */
};

typedef struct {
    const char *operand; /* As --help shows it. NULL for a switch. */
    unsigned traits;
    /* The message of a failure goes on from the key, as in "must be a number". */
    bool (*read)(const gw_value *value, void *field, gw_error *error);
    void (*release)(void *field); /* May be NULL. Accepts a zeroed field. */
} gw_value_type;

struct gw_setting {
    const char *key; /* One that ends with a dot takes a member's name after it. */
    const gw_value_type *type;
    size_t offset;
    const char *fallback; /* The default, as an operator would write it. NULL leaves zero. */
    const char *help;
    double least, most; /* Of a number. */
};

/* A kind of [KIND NAME] section. */
typedef struct {
    const char *kind;
    const gw_setting *settings; /* Ends with a NULL key. */
    /* The record of that name, made if need be. It is valid until the next call. NULL when there
     * are GW_MAX_SECTIONS already. */
    void *(*open)(gw_config *config, const char *name);
} gw_section;

extern const gw_setting gw_gateway_settings[], gw_template_settings[];
extern const gw_section gw_sections[]; /* Ends with a NULL kind. */

/* Their fields are, in order: int64_t; double; bool; gw_log_level; char *; json_t *. */
extern const gw_value_type gw_integer_value;
extern const gw_value_type gw_number_value, gw_seconds_value;
extern const gw_value_type gw_switch_value;
extern const gw_value_type gw_log_level_value;
extern const gw_value_type gw_text_value, gw_name_value, gw_address_value, gw_token_value,
    gw_modules_value, gw_path_value, gw_token_file_value;
extern const gw_value_type gw_list_value, gw_variable_value, gw_code_value, gw_code_file_value,
    gw_notebook_value, gw_mount_value;
/* char *: what a PEM file holds, and a path with a leading slash and no final one. */
extern const gw_value_type gw_pem_value, gw_base_path_value;

extern const gw_value_type gw_ip_value, gw_ports_value; /* char *; gw_port_range. */

/* The defaults alone. Until gw_config_load settles it, the default template's pool is this. */
#define GW_POOL_OF_GATEWAY (-1)
gw_config *gw_config_new(void);

/* Case does not matter, and a dash is an underscore. NULL if `settings` has no such key. */
const gw_setting *gw_setting_find(const gw_setting *settings, const char *key, const char **member);
/* The key that a misspelt one most likely means, or NULL. */
const char *gw_setting_suggest(const gw_setting *settings, const char *key);
/* `where` starts the message of a failure: the file, line and key, or the flag. */
bool gw_setting_apply(const gw_value *value, void *record, const char *where, gw_error *error);
void gw_settings_set_defaults(const gw_setting *settings, void *record);
void gw_settings_release(const gw_setting *settings, void *record);

/* For the types of values. */
#define gw_config_fail(error, ...) gw_fail(error, 400, "invalid_config", __VA_ARGS__)
bool gw_config_name_is_valid(const char *name);
void gw_value_release_text(void *field);
void gw_value_release_json(void *field);
/* A new absolute path. A leading ~/ means the home folder. */
char *gw_config_path(const char *folder, const char *path);
/* Reads the regular file that a value names, up to the buffer's limit, as gw_config_decode does. */
bool gw_value_read_file(const gw_value *value, kp_buffer *out, gw_error *error);
