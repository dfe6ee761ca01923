#include "gateway/client/cli/yaml.h"

#include <jansson.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "gateway/base/memory.h"
#include "gateway/client/cli/input.h"
#include "kernelproto/rawjson.h"

#define MAX_DEPTH 64

/* What a value without quotes stands for. The first pattern that matches counts. */
static const struct {
    const char *pattern, *json, *problem;
} plain_values[] = {
    {"^(~|null|Null|NULL)?$", "null", NULL},
    {"^(true|True|TRUE|yes|Yes|YES|on|On|ON)$", "true", NULL},
    {"^(false|False|FALSE|no|No|NO|off|Off|OFF)$", "false", NULL},
    {"^[-+]?((0|[1-9][0-9]*(_[0-9]+)*)(\\.[0-9]*)?|\\.[0-9]+)([eE][-+]?[0-9]+)?$", NULL, NULL},
    {"^[-+]?(\\.(nan|NaN|NAN|inf|Inf|INF)|NaN|Infinity)$", NULL,
     "is not a finite number; write null, or put it in quotes"},
    {"^[-+]?([0-9][0-9_]*(\\.[0-9_]*)?|0x[0-9a-fA-F_]+|0o[0-7]+|0b[01_]+|"
     "[0-9][0-9_]*(:[0-5]?[0-9])+(\\.[0-9_]*)?)$",
     NULL, "could be a number or text; write it in decimal, or put it in quotes"},
};

#define PLAIN_VALUES (sizeof plain_values / sizeof *plain_values)

typedef struct {
    kp_span text;
    yaml_parser_t parser;
    yaml_event_t event;
    regex_t patterns[PLAIN_VALUES];
    json_t *anchors; /* Each name has the start and the end of its value in `out`. */
    kp_buffer *out;
    gw_error *error;
} reader;

static bool refuse(const reader *self, const char *subject, const char *problem)
{
    return gw_fail(self->error, 400, "invalid_argument", "line %zu: %.100s %s",
                   self->event.start_mark.line + 1, subject, problem);
}

static bool advance(reader *self)
{
    const yaml_parser_t *parser = &self->parser;
    yaml_event_delete(&self->event);
    if (yaml_parser_parse(&self->parser, &self->event))
        return true;
    size_t line = parser->error == YAML_READER_ERROR
                      ? gw_input_line_at(self->text, parser->problem_offset)
                      : parser->problem_mark.line + 1;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (!parser->context)
        return gw_fail(self->error, 400, "invalid_argument", "line %zu: %s", line, problem);
    return gw_fail(self->error, 400, "invalid_argument", "line %zu: %s %s from line %zu", line,
                   problem, parser->context, parser->context_mark.line + 1);
}

/* JSON has no plus sign or underscore, and needs a digit on each side of the point. */
static void write_number(const char *text, kp_buffer *out)
{
    for (const char *at = text + (*text == '+'); *at; at++) {
        if (*at == '.' && (at == text || strchr("+-", at[-1])))
            kp_buffer_add_text(out, "0");
        if (*at != '_')
            kp_buffer_add(out, (kp_span){at, 1});
        if (*at == '.' && (at[1] < '0' || at[1] > '9'))
            kp_buffer_add_text(out, "0");
    }
}

static kp_span scalar_of(const reader *self)
{
    return (kp_span){(const char *)self->event.data.scalar.value, self->event.data.scalar.length};
}

static bool write_scalar(const reader *self)
{
    const char *text = scalar_of(self).data;
    for (size_t i = 0; self->event.data.scalar.plain_implicit && i < PLAIN_VALUES; i++) {
        if (regexec(&self->patterns[i], text, 0, NULL, 0) != 0)
            continue;
        if (plain_values[i].problem)
            return refuse(self, text, plain_values[i].problem);
        if (plain_values[i].json)
            kp_buffer_add_text(self->out, plain_values[i].json);
        else
            write_number(text, self->out);
        return true;
    }
    kp_json_write_string(self->out, scalar_of(self));
    return true;
}

static bool write_alias(const reader *self)
{
    const char *name = (const char *)self->event.data.alias.anchor;
    json_int_t start = 0, end = 0;
    if (json_unpack(json_object_get(self->anchors, name), "[II]", &start, &end) != 0)
        return refuse(self, name, "is not the anchor of an earlier value");
    kp_buffer_auto copy = {0};
    kp_buffer_add(&copy, kp_span_slice(kp_buffer_span(self->out), (size_t)start, (size_t)end));
    kp_buffer_fail(self->out, copy.status);
    kp_buffer_add(self->out, kp_buffer_span(&copy));
    return true;
}

static bool write_name(reader *self)
{
    if (self->event.type != YAML_SCALAR_EVENT)
        return refuse(self, "a name", "must be text");
    if (self->event.data.scalar.plain_implicit && kp_span_is(scalar_of(self), "<<"))
        return refuse(self, "<<", "is not supported; write the values out");
    kp_json_write_string(self->out, scalar_of(self));
    kp_buffer_add_text(self->out, ":");
    return advance(self);
}

static bool write_value(reader *self, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static bool write_collection(reader *self, int depth)
{
    bool mapping = self->event.type == YAML_MAPPING_START_EVENT;
    if (depth == MAX_DEPTH)
        return refuse(self, "the value", "is nested too deeply");
    kp_buffer_add_text(self->out, mapping ? "{" : "[");
    for (const char *separator = ""; advance(self); separator = ",") {
        if (self->event.type == (mapping ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT)) {
            kp_buffer_add_text(self->out, mapping ? "}" : "]");
            return true;
        }
        kp_buffer_add_text(self->out, separator);
        if ((mapping && !write_name(self)) || !write_value(self, depth + 1))
            return false;
    }
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static bool write_value(reader *self, int depth)
{
    yaml_event_type_t type = self->event.type;
    /* Scalars, sequences and mappings all begin with these two members. */
    const char *tag = type == YAML_ALIAS_EVENT ? NULL : (const char *)self->event.data.scalar.tag;
    gw_text_auto *anchor = type == YAML_ALIAS_EVENT
                               ? NULL
                               : gw_copy_text((const char *)self->event.data.scalar.anchor);
    if (tag && (type != YAML_SCALAR_EVENT || strcmp(tag, YAML_STR_TAG) != 0))
        return refuse(self, tag, "is not supported; the only tag is !!str");
    size_t start = self->out->size;
    if (!(type == YAML_ALIAS_EVENT    ? write_alias(self)
          : type == YAML_SCALAR_EVENT ? write_scalar(self)
                                      : write_collection(self, depth)))
        return false;
    if (anchor)
        json_object_set_new(self->anchors, anchor,
                            json_pack("[II]", (json_int_t)start, (json_int_t)self->out->size));
    return !self->out->status || refuse(self, "the parameters", "are too large");
}

static bool write_document(reader *self)
{
    do {
        if (!advance(self))
            return false;
    } while (self->event.type == YAML_STREAM_START_EVENT ||
             self->event.type == YAML_DOCUMENT_START_EVENT);
    if (self->event.type == YAML_STREAM_END_EVENT)
        return refuse(self, "the file", "has no parameters");
    if (!write_value(self, 0))
        return false;
    do {
        if (!advance(self))
            return false;
    } while (self->event.type == YAML_DOCUMENT_END_EVENT);
    return self->event.type == YAML_STREAM_END_EVENT ||
           refuse(self, "a second document", "starts here; keep one");
}

bool gw_yaml_to_json(kp_span text, kp_buffer *out, gw_error *error)
{
    reader self = {.text = text, .anchors = gw_must(json_object()), .out = out, .error = error};
    if (!yaml_parser_initialize(&self.parser))
        abort();
    for (size_t i = 0; i < PLAIN_VALUES; i++)
        if (regcomp(&self.patterns[i], plain_values[i].pattern, REG_EXTENDED | REG_NOSUB) != 0)
            abort();
    yaml_parser_set_input_string(&self.parser, (const unsigned char *)text.data, text.size);
    bool written = write_document(&self);
    for (size_t i = 0; i < PLAIN_VALUES; i++)
        regfree(&self.patterns[i]);
    yaml_event_delete(&self.event);
    yaml_parser_delete(&self.parser);
    json_decref(self.anchors);
    return written;
}
