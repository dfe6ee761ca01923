#include "gateway/output/markdown.h"

#include <cmark-gfm-core-extensions.h>
#include <ctype.h>
#include <string.h>

#include "gateway/output/allowlist.h"
#include "gateway/output/formulas.h"
#include "gateway/output/html.h"
#include "gateway/output/text.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_BYTES LETTERS_AND_DIGITS "-_:.+"
/* None of these can begin or end a link, a formula, a cell of a table or a block. */
#define VALUE_BYTES NAME_BYTES " #%&(),/;=?"
#define FED_BYTES 64
#define SPACE_BYTES " \t\n\r\f\v"

static bool is_one_of(char byte, const char *bytes)
{
    return byte && strchr(bytes, byte);
}

/* Returns what it skipped. */
static kp_span skip(kp_span *rest, const char *bytes)
{
    size_t size = 0;
    while (size < rest->size && is_one_of(rest->data[size], bytes))
        size++;
    kp_span skipped = kp_span_slice(*rest, 0, size);
    *rest = kp_span_slice(*rest, size, rest->size);
    return skipped;
}

static bool take(kp_span *rest, char byte)
{
    kp_span taken;
    return rest->size && rest->data[0] == byte && kp_span_take(rest, 1, &taken);
}

bool gw_math_may_hold_quote(kp_span text)
{
    bool opened = false, quoted = false;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '$' || text.data[i] == '\\') {
            if (quoted)
                return true;
            opened = true;
        }
        quoted |= opened && text.data[i] == '"';
    }
    return false;
}

/* What follows the name of a tag that Markdown either keeps whole or shows as text. */
static bool is_simple_tag(kp_span rest)
{
    while (skip(&rest, " ").size && rest.size && isalpha((unsigned char)rest.data[0])) {
        skip(&rest, LETTERS_AND_DIGITS "-");
        if (!take(&rest, '='))
            continue;
        char quote = take(&rest, '"') ? '"' : take(&rest, '\'') ? '\'' : '\0';
        kp_span value = skip(&rest, quote ? VALUE_BYTES : NAME_BYTES "#%");
        if (quote ? !take(&rest, quote) : !value.size)
            return false;
    }
    take(&rest, '/');
    return take(&rest, '>');
}

static bool is_safe_destination(kp_span rest)
{
    skip(&rest, SPACE_BYTES "<>");
    size_t size = 0;
    for (; size < rest.size && !is_one_of(rest.data[size], ":/?#) \n]"); size++)
        if (rest.data[size] == '&' || rest.data[size] == '\\')
            return false;
    return size == rest.size || rest.data[size] != ':' || gw_allows_url(rest);
}

typedef struct {
    bool has_html;  /* Then a parser may pass any "<" on as it is. */
    bool has_stray; /* A "<" that Markdown escapes, and HTML would read as a tag: 0<x<1. */
} tags;

/* `rest` follows a "<". */
static bool note_tag(kp_span rest, tags *found)
{
    if (rest.size && (rest.data[0] == '!' || rest.data[0] == '?'))
        return false;
    found->has_html |= take(&rest, '/');
    if (!rest.size || !isalpha((unsigned char)rest.data[0]))
        return true;
    kp_span whole = rest, name = skip(&rest, NAME_BYTES);
    if (gw_text_contains(name, ":")) {
        found->has_stray = true;
        return gw_allows_url(whole);
    }
    /* Past ASCII, the next character may be a space to JavaScript. */
    if (rest.size && isgraph((unsigned char)rest.data[0]) && !is_one_of(rest.data[0], "/>")) {
        found->has_stray = true;
        return true;
    }
    found->has_html = true;
    return is_simple_tag(rest);
}

bool gw_markdown_is_inert(kp_span text, gw_budget *budget)
{
    /* Some parsers leave a quote in an image's text unescaped, too. */
    if (text.size > GW_BUDGET_TEXT_BYTES || gw_math_may_hold_quote(text) ||
        (gw_text_contains(text, "![") && gw_text_contains(text, "\"")))
        return false;
    tags found = {0};
    for (kp_span rest = text; rest.size;) {
        char byte = rest.data[0];
        take(&rest, byte);
        if (byte == '<' && !note_tag(rest, &found))
            return false;
        if (byte == ']' && (take(&rest, '(') || take(&rest, ':')) && !is_safe_destination(rest))
            return false;
    }
    return !found.has_html || (!found.has_stray && gw_html_is_inert(text, budget));
}

typedef struct {
    kp_span text;
    kp_buffer *out;
} rendering;

static void *allocate_zeroed(size_t count, size_t size)
{
    size_t total = 0;
    if (__builtin_mul_overflow(count, size, &total))
        total = GW_BUDGET_MEMORY_BYTES;
    return memset(gw_budget_allocate(NULL, total), 0, total);
}

static void deallocate(void *block)
{
    (void)block;
}

static bool render(void *context)
{
    const rendering *self = context;
    cmark_mem memory = {allocate_zeroed, gw_budget_allocate, deallocate};
    cmark_parser *parser = cmark_parser_new_with_mem(CMARK_OPT_UNSAFE, &memory);
    cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension("table"));
    cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension("strikethrough"));
    kp_span text = gw_formulas_hide(self->text);
    /* For each blank line it walks all the open blocks, and allocates nothing. */
    for (size_t at = 0; at < text.size; at += FED_BYTES) {
        kp_span part = kp_span_slice(text, at, at + FED_BYTES);
        cmark_parser_feed(parser, part.data, part.size);
        gw_budget_check_time();
    }
    cmark_node *tree = cmark_parser_finish(parser);
    gw_formulas_restore(cmark_render_html_with_mem(tree, CMARK_OPT_UNSAFE, NULL, &memory),
                        self->out);
    return true;
}

void gw_markdown_render(kp_span text, gw_budget *budget, kp_buffer *out)
{
    cmark_gfm_core_extensions_ensure_registered();
    if (text.size <= GW_MARKDOWN_MAX_RENDERED_BYTES &&
        gw_budget_run(budget, text.size, render, &(rendering){text, out}))
        return;
    kp_buffer_add_text(out, "<plaintext>");
    kp_buffer_add(out, text);
}
