/* inih splits the lines that it is fed. Headings and continuation lines are taken out on the way
 * to it, because it cuts long headings short, skips empty sections and drops indentation. */
#include "gateway/config/inifile.h"

#include <errno.h>
#include <fcntl.h>
#include <ini.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"
#include "gateway/config/textfile.h"
#include "sandbox/image/tree.h"

#define BLANKS " \t"

typedef struct {
    gw_config *config;
    const char *name, *folder;
    gw_error *error;
    bool failed;
    char *rest; /* The lines to come. NULL after the last. */
    int line;
    size_t indent;
    bool awaits_key; /* inih has a line that it has not handed back. */
    const gw_setting *settings;
    void *record;
    char section[2 * GW_NAME_SIZE];
    json_t *seen; /* The line of each key that may not repeat. */
} parser;

__attribute__((format(printf, 2, 3))) static bool refuse(parser *self, const char *format, ...)
{
    char cause[sizeof self->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    self->failed = true;
    return gw_config_fail(self->error, "%s:%d: %s", self->name, self->line, cause);
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (char *end = text + strlen(text); end > text && strchr(BLANKS "\n", end[-1]);)
        *--end = 0;
    return text;
}

static bool is_comment_or_blank(const char *text)
{
    return strchr("#;", text[strspn(text, BLANKS)]) != NULL;
}

static char *find_comment(char *text)
{
    for (char *at = text; *at; at++)
        if (strchr(BLANKS, *at) && at[1] && strchr("#;", at[1]))
            return at;
    return NULL;
}

/* What lies between a pair of quotes that nothing but a comment follows, or NULL. */
static char *unquote(char *text)
{
    if (*text != '"' && *text != '\'')
        return NULL;
    for (char *end = text; (end = strchr(end + 1, *text));)
        if (is_comment_or_blank(end + 1)) {
            *end = 0;
            return text + 1;
        }
    return NULL;
}

static bool open_section(parser *self, char *heading)
{
    char *end = strchr(heading, ']');
    if (!end || !is_comment_or_blank(end + 1))
        return refuse(self, "A heading stands alone on its line, as in [template NAME].");
    *end = 0;
    char *name = trim(heading + 1);
    const char *kind = strsep(&name, BLANKS);
    if (!strcasecmp(kind, "gateway") && !name) {
        self->settings = gw_gateway_settings;
        self->record = self->config;
        *self->section = 0;
        return true;
    }
    const gw_section *section = gw_sections;
    kp_buffer_auto known = {0};
    for (; section->kind && strcasecmp(section->kind, kind) != 0; section++)
        kp_buffer_format(&known, ", [%s NAME]", section->kind);
    if (!section->kind)
        return refuse(self, "There is no such section. Use one of [gateway]%s.", known.data);
    const char *quoted = name ? unquote(name = trim(name)) : "";
    const char *bare = quoted ? quoted : name;
    if (!gw_config_name_is_valid(bare))
        return refuse(self,
                      "Write [%s NAME], with a name of up to %d letters, digits, dots, dashes and "
                      "underscores that starts with a letter or digit.",
                      section->kind, GW_NAME_SIZE - 1);
    snprintf(self->section, sizeof self->section, "%s %s", section->kind, bare);
    self->settings = section->settings;
    self->record = section->open(self->config, bare);
    return self->record ||
           refuse(self, "There can be at most %d [%s] sections.", GW_MAX_SECTIONS, section->kind);
}

static bool refuse_key(parser *self, const char *key)
{
    const char *member, *meant = gw_setting_suggest(self->settings, key);
    if (gw_setting_find(gw_gateway_settings, key, &member))
        return refuse(self, "%s is not a setting of [%s]. Move it under [gateway].", key,
                      self->section);
    for (const gw_section *section = gw_sections; section->kind; section++)
        if (gw_setting_find(section->settings, key, &member))
            return refuse(self, "%.100s belongs in a [%s NAME] section.", key, section->kind);
    if (meant)
        return refuse(self, "There is no setting \"%.100s\". Did you mean %s%s?", key, meant,
                      strchr(meant, '.') ? "NAME" : "");
    return refuse(self, "There is no setting \"%.100s\". `cellgate serve --help` lists them.", key);
}

static bool check_version(parser *self, const char *text)
{
    char *end;
    long version = strtol(text + (*text == '"'), &end, 10);
    if (version > GW_CONFIG_VERSION)
        return refuse(self,
                      "This file has version %ld, and this cellgate reads version %d. "
                      "Upgrade cellgate.",
                      version, GW_CONFIG_VERSION);
    return (version == GW_CONFIG_VERSION && is_comment_or_blank(end + (*end == '"'))) ||
           refuse(self, "version must be %d.", GW_CONFIG_VERSION);
}

static bool check_repeat(parser *self, const gw_value *value)
{
    kp_buffer_auto id = {0};
    kp_buffer_format(&id, "%s/%s%s", self->section, value->setting->key, value->member);
    json_int_t first = json_integer_value(json_object_get(self->seen, id.data));
    if (first && !(value->setting->type->traits & GW_VALUE_LIST))
        return refuse(self, "%s%.100s is already set on line %lld. Keep one of them.",
                      value->setting->key, value->member, first);
    json_object_set_new_nocheck(self->seen, id.data, json_integer(self->line));
    return true;
}

/* Appends one line of a value, without its quotes or its comment. */
static bool add_line(parser *self, unsigned traits, char *text, kp_buffer *out)
{
    if (!(traits & GW_VALUE_VERBATIM)) {
        char *quoted = unquote(text), *comment = quoted ? NULL : find_comment(text);
        if (comment && (traits & GW_VALUE_FREE_TEXT))
            return refuse(self,
                          "It is not clear whether a comment starts at the %c. Put the "
                          "value in quotes.",
                          comment[1]);
        if (comment)
            *comment = 0;
        if ((traits & GW_VALUE_LINES) && is_comment_or_blank(text))
            *text = 0;
        text = quoted ? quoted : trim(text);
    }
    kp_buffer_add_text(out, text);
    return true;
}

/* Whether the next line that holds anything is indented more deeply than the key. */
static bool continues(const parser *self)
{
    for (const char *line = self->rest; line;) {
        size_t indent = strspn(line, BLANKS);
        if (!strchr("\n#;", line[indent]))
            return indent > self->indent;
        if (indent > self->indent && line[indent] && line[indent] != '\n')
            return true;
        line = strchr(line, '\n');
        line = line ? line + 1 : NULL;
    }
    return false;
}

/* The first continuation line sets the margin, and deeper indentation is kept. */
static bool add_continuation(parser *self, unsigned traits, kp_buffer *out)
{
    size_t margin = 0;
    while (continues(self)) {
        char *line;
        size_t indent;
        do {
            line = strsep(&self->rest, "\n");
            indent = strspn(line, BLANKS);
            self->line++;
            kp_buffer_add_text(out, out->size ? "\n" : "");
        } while (indent <= self->indent || !line[indent]);
        margin = margin ? margin : indent;
        if (!add_line(self, traits, line + (indent < margin ? indent : margin), out))
            return false;
    }
    return true;
}

static int take_key(void *context, const char *section, const char *key, const char *text)
{
    (void)section; /* inih sees no heading. */
    parser *self = context;
    self->awaits_key = false;
    if (!*self->section && !strcasecmp(key, "version"))
        return check_version(self, text);
    gw_value value = {.folder = self->folder};
    if (!(value.setting = gw_setting_find(self->settings, key, &value.member)))
        return refuse_key(self, key);
    unsigned traits = value.setting->type->traits;
    kp_buffer_auto where = {0}, whole = {0};
    kp_buffer_format(&where, "%s:%d: %.100s", self->name, self->line, key);
    gw_text_auto *first = gw_copy_text(text);
    if (!check_repeat(self, &value) || !add_line(self, traits, first, &whole) ||
        ((traits & GW_VALUE_LINES) && !add_continuation(self, traits, &whole)))
        return false;
    value.text = kp_buffer_span(&whole).data;
    self->failed = !gw_setting_apply(&value, self->record, where.data, self->error);
    return !self->failed;
}

/* Text copied from a web page has no-break spaces. Those in a value are the value's own. */
static void blank_no_break_spaces(char *line)
{
    bool in_value = false;
    for (char *at = line; *at; at++) {
        if (!strncmp(at, "\xc2\xa0", 2))
            at[0] = at[1] = ' ';
        else if (in_value && !strchr(BLANKS, *at))
            return;
        in_value = in_value || *at == '=' || *at == ':';
    }
}

static char *feed_line(char *out, int size, void *context)
{
    parser *self = context;
    /* The line is not quoted, since it may hold a token. */
    if (self->awaits_key)
        refuse(self, "Expected KEY = VALUE, a [section], or a comment that starts with #.");
    while (!self->failed && self->rest) {
        char *line = strsep(&self->rest, "\n");
        self->line++;
        blank_no_break_spaces(line);
        self->indent = strspn(line, BLANKS);
        if (line[self->indent] == '[') {
            open_section(self, line + self->indent);
        } else if (!is_comment_or_blank(line)) {
            self->awaits_key = true;
            snprintf(out, (size_t)size, "%s", line);
            return out;
        }
    }
    return NULL;
}

static bool parse_text(gw_config *config, kp_buffer *text, const char *name, const char *folder,
                       gw_error *error)
{
    json_auto_t *seen = gw_must(json_object());
    parser self = {.config = config,
                   .name = name,
                   .folder = folder,
                   .error = error,
                   .rest = text->data,
                   .settings = gw_gateway_settings,
                   .record = config,
                   .seen = seen};
    /* Debian's inih takes its options at run time. No line is longer than the file. */
    ini_use_stack = ini_allow_realloc = false;
    ini_allow_multiline = ini_allow_inline_comments = ini_allow_bom = false;
    ini_max_line = ini_initial_alloc = (int)text->size + 3;
    if (ini_parse_stream(feed_line, &self, take_key, &self) != 0 && !self.failed)
        refuse(&self, "There is not enough memory to read the file.");
    return !self.failed;
}

bool gw_config_parse(gw_config *config, kp_span bytes, const char *name, const char *folder,
                     gw_error *error)
{
    kp_buffer_auto text = {.limit = GW_MAX_CONFIG_BYTES};
    gw_error cause;
    if (!gw_config_decode(bytes, &text, &cause))
        return gw_config_fail(error, "%s %s.", name, cause.message);
    return parse_text(config, &text, name, folder, error);
}

bool gw_config_parse_file(gw_config *config, const char *path, gw_error *error)
{
    SB_TREE_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return gw_config_fail(error, "%s cannot be read: %s.", path, strerror(errno));
    kp_buffer_auto text = {.limit = GW_MAX_CONFIG_BYTES};
    gw_error cause;
    if (!gw_config_read_text(fd, &text, &cause))
        return gw_config_fail(error, "%s %s.", path, cause.message);
    gw_text_auto *copy = gw_copy_text(path);
    return parse_text(config, &text, path, dirname(copy), error);
}
