#include "notebooks/assignments.h"

#include <ctype.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "notebooks/document.h"

typedef struct {
    const char *open, *close;
} brackets;

typedef struct {
    const char *comment, *declare, *assign, *end;
    const char *name_signs; /* What a name may hold beside letters, digits and underscores. */
    const char *null, *yes, *no, *comma, *colon;
    brackets list, map;
    bool shell; /* It has ASCII names, quoting of its own, no maps and no lists in lists. */
} syntax;

/* clang-format off */
static const syntax python = {
    .comment = "#", .declare = "", .assign = " = ", .end = "", .name_signs = "",
    .null = "None", .yes = "True", .no = "False", .comma = ", ", .colon = ": ",
    .list = {"[", "]"}, .map = {"{", "}"},
}, r = {
    .comment = "#", .declare = "", .assign = " = ", .end = "", .name_signs = ".",
    .null = "NULL", .yes = "TRUE", .no = "FALSE", .comma = ", ", .colon = " = ",
    .list = {"list(", ")"}, .map = {"list(", ")"},
}, javascript = {
    .comment = "//", .declare = "var ", .assign = " = ", .end = ";", .name_signs = "$",
    .null = "null", .yes = "true", .no = "false", .comma = ", ", .colon = ": ",
    .list = {"[", "]"}, .map = {"{", "}"},
}, bash = {
    .comment = "#", .declare = "", .assign = "=", .end = "", .name_signs = "",
    .null = "''", .yes = "true", .no = "false", .comma = " ",
    .list = {"(", ")"}, .shell = true,
};
/* clang-format on */

static const syntax *syntax_of(const char *language)
{
    static const struct {
        const char *language;
        const syntax *form;
    } known[] = {{"python", &python},
                 {"r", &r},
                 {"javascript", &javascript},
                 {"typescript", &javascript},
                 {"bash", &bash}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcasecmp(language, known[i].language))
            return known[i].form;
    return NULL;
}

/* The escape for a line break past ASCII at the front of a C string, or NULL. IPython splits a cell
 * there before it looks for magics. */
static const char *wide_break(const char *text, size_t *size)
{
    static const char *const breaks[][2] = {
        {"\xC2\x85", "\\u0085"}, {"\xE2\x80\xA8", "\\u2028"}, {"\xE2\x80\xA9", "\\u2029"}};
    for (size_t i = 0; *text & 0x80 && i < sizeof breaks / sizeof *breaks; i++) {
        if (!strncmp(text, breaks[i][0], strlen(breaks[i][0]))) {
            *size = strlen(breaks[i][0]);
            return breaks[i][1];
        }
    }
    return NULL;
}

/* The escapes that kp_json_write_string uses mean the same in Python, R and JavaScript. Those that
 * the caller may have used, such as \/ and surrogate pairs, do not. */
static void write_quoted(kp_span text, kp_buffer *out)
{
    kp_buffer_auto json = {0};
    kp_json_write_string(&json, text);
    kp_buffer_fail(out, json.status);
    for (size_t at = 0, size; at < json.size; at += size) {
        size = 1;
        const char *escape = wide_break(json.data + at, &size);
        kp_buffer_add(out, escape ? kp_span_of(escape) : (kp_span){json.data + at, 1});
    }
}

/* A Bash kernel types the cell into a terminal, so no control character may stand as it is. */
static void write_shell_quoted(kp_span text, kp_buffer *out)
{
    kp_buffer_add_text(out, "$'");
    for (size_t at = 0, escaped = 0; at < text.size; at++) {
        unsigned char byte = (unsigned char)text.data[at];
        if (escaped || wide_break(text.data + at, &escaped) || iscntrl(byte) ||
            strchr("'\\!", byte))
            kp_buffer_format(out, "\\x%02x", byte);
        else
            kp_buffer_add(out, (kp_span){text.data + at, 1});
        escaped -= escaped > 0;
    }
    kp_buffer_add_text(out, "'");
}

/* These return what the language cannot hold, or NULL. */

static const char *write_string(const syntax *form, kp_span value, kp_buffer *out)
{
    kp_buffer_auto text = {0};
    kp_json_read_string(&text, value);
    kp_buffer_fail(out, text.status);
    if ((form->shell || form == &r) && strlen(kp_buffer_span(&text).data) < text.size)
        return "a NUL character";
    (form->shell ? write_shell_quoted : write_quoted)(kp_buffer_span(&text), out);
    return NULL;
}

static const char *write_value(const syntax *form, kp_span value, unsigned depth, kp_buffer *out)
{
    kp_json_type type = kp_json_type_of(value);
    if (type == KP_JSON_STRING)
        return write_string(form, value, out);
    if (type != KP_JSON_ARRAY && type != KP_JSON_OBJECT) {
        const char *word = type == KP_JSON_NULL     ? form->null
                           : kp_json_is_true(value) ? form->yes
                                                    : form->no;
        kp_buffer_add(out, type == KP_JSON_NUMBER ? value : kp_span_of(word));
        return NULL;
    }
    brackets around = type == KP_JSON_ARRAY ? form->list : form->map;
    if (!around.open)
        return "an object";
    if (depth == (form->shell ? 1 : NB_MAX_PARAMETER_DEPTH))
        return "values nested this deeply";
    kp_buffer_add_text(out, around.open);
    const char *obstacle = NULL, *separator = "";
    kp_span name, member;
    for (size_t cursor = 0; !obstacle && kp_json_next(value, &cursor, &name, &member);) {
        kp_buffer_add_text(out, separator);
        separator = form->comma;
        if (name.size) {
            obstacle = write_string(form, name, out);
            kp_buffer_add_text(out, form->colon);
        }
        obstacle = obstacle ? obstacle : write_value(form, member, depth + 1, out);
    }
    kp_buffer_add_text(out, around.close);
    return obstacle;
}

static bool is_name(const syntax *form, const char *name)
{
    for (const char *at = name; *at; at++) {
        bool fits = *at & 0x80 ? !form->shell && !wide_break(at, &(size_t){0})
                               : isalnum(*at) || *at == '_' || strchr(form->name_signs, *at);
        if (!fits)
            return false;
    }
    return *name && !isdigit((unsigned char)*name);
}

bool nb_assignments_write(kp_span parameters, const char *language, kp_buffer *out, nb_error *error)
{
    const syntax *form = syntax_of(language);
    if (!form)
        return nb_fail(error,
                       "Parameters can be written in Python, R, Bash, JavaScript and TypeScript, "
                       "and this kernel's language is \"%s\". Use environment variables.",
                       language);
    kp_buffer_format(out, "%s Parameters\n", form->comment);
    kp_span key, value;
    for (size_t cursor = 0; kp_json_next(parameters, &cursor, &key, &value);) {
        char name[NB_PARAMETER_NAME_SIZE];
        if (!kp_json_read_name(key, name, sizeof name) || !is_name(form, name))
            return nb_fail(error, "The parameter %.*s is not the name of a variable in %s.",
                           (int)kp_span_slice(key, 0, 80).size, key.data, language);
        kp_buffer_format(out, "%s%s%s", form->declare, name, form->assign);
        const char *obstacle = write_value(form, value, 0, out);
        if (obstacle)
            return nb_fail(error, "The parameter %s has %s, which cannot be passed to %s.", name,
                           obstacle, language);
        kp_buffer_format(out, "%s\n", form->end);
    }
    return !out->status || nb_fail(error, "There is no memory for the parameters.");
}
