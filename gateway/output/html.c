/* Browsers differ from the parser, and from themselves in another context, over what is a tag and
 * what is a comment, raw text or a tag to ignore. So it is not enough that the parser's tree is on
 * the allow-list. Each "<" and letter in the text must also have become an element of that tree.
 * Wherever a browser then begins a tag, it reads one that was checked. */
#include "gateway/output/html.h"

#include <ctype.h>
#include <gumbo.h>
#include <string.h>

#include "gateway/output/allowlist.h"
#include "gateway/output/frame.h"
#include "gateway/output/text.h"

typedef struct {
    kp_span text;
    size_t start_tags;
    unsigned char *seen; /* A bit for each byte. The parser copies elements that are left open. */
} document;

/* What follows the next "<". False if there is none. */
static bool skip_to_tag(kp_span *rest)
{
    const char *found = rest->size ? memchr(rest->data, '<', rest->size) : NULL;
    if (found)
        *rest = kp_span_slice(*rest, (size_t)(found - rest->data) + 1, rest->size);
    return found;
}

static kp_span name_at(kp_span tag)
{
    size_t size = 0;
    while (size < tag.size && !strchr(" \t\n\f\r/>", tag.data[size]))
        size++;
    return kp_span_slice(tag, 0, size);
}

/* Within SVG these two could hold HTML, which is where the parser has its faults. */
static bool holds_markup(kp_span name, kp_span tag)
{
    bool title = name.size == 5 && gw_text_starts_with(name, "title");
    if (!title && !(name.size == 4 && gw_text_starts_with(name, "desc")))
        return false;
    return !gw_text_starts_with(kp_span_slice(tag, name.size, tag.size), ">") ||
           !skip_to_tag(&tag) || !gw_text_starts_with(tag, title ? "/title>" : "/desc>");
}

/* Whether XML would read more into what follows a "<" than HTML does. */
static bool is_active_as_xml(kp_span tag, bool has_namespaces)
{
    unsigned char first = tag.size ? (unsigned char)tag.data[0] : ' ';
    if (first == '?')
        return !gw_text_starts_with(tag, "?xml ");
    if (first == '!')
        return !gw_text_starts_with(tag, "!--") && !gw_text_starts_with(tag, "!doctype");
    bool may_begin_name = first == '_' || first == ':' || first >= 0x80 || first == '\033';
    return has_namespaces && may_begin_name && !gw_text_starts_with(tag, "\u2060");
}

/* Counts the start tags that the parser must find. False if one of them already rules the text out.
 *
 * The parser need not read the bulk of a large table. It stops after the first tag of a last run
 * of tags without attributes. If that one becomes an element, nothing before it was left open. */
static bool scan(document *self)
{
    kp_span rest = self->text;
    bool has_namespaces = gw_text_contains(rest, "xmlns"), in_run = false;
    size_t start_tags = 0, parsed_bytes = 0;
    if (memchr(rest.data, '\0', rest.size))
        return false;
    while (skip_to_tag(&rest)) {
        if (!rest.size || !isalpha((unsigned char)rest.data[0])) {
            if (is_active_as_xml(rest, has_namespaces))
                return false;
            continue;
        }
        kp_span name = name_at(rest);
        if (!gw_allows_element(name) || holds_markup(name, rest))
            return false;
        start_tags++;
        bool is_bare = name.size < rest.size && rest.data[name.size] == '>' &&
                       !gw_text_starts_with(name, "style");
        if (!is_bare || !in_run) {
            self->start_tags = start_tags;
            parsed_bytes =
                (size_t)(rest.data - self->text.data) + (is_bare ? name.size + 1 : rest.size);
        }
        in_run = is_bare;
    }
    self->text.size = parsed_bytes;
    return true;
}

static void account_for(document *self, const GumboElement *element)
{
    kp_span tag = {element->original_tag.data, element->original_tag.length};
    if (tag.size < 2 || tag.data[0] != '<' || !isalpha((unsigned char)tag.data[1]))
        return;
    size_t offset = (size_t)(tag.data - self->text.data);
    unsigned char bit = (unsigned char)(1 << offset % 8);
    if (offset < self->text.size && !(self->seen[offset / 8] & bit)) {
        self->seen[offset / 8] |= bit;
        self->start_tags--;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited. */
static bool check_node(document *self, const GumboNode *node, unsigned depth)
{
    bool in_style = depth && node->parent->v.element.tag == GUMBO_TAG_STYLE;
    if (node->type != GUMBO_NODE_ELEMENT)
        return node->type != GUMBO_NODE_TEMPLATE &&
               (!in_style ||
                (node->parent->v.element.children.length == 1 && gw_allows_css(node->v.text.text)));
    if (in_style || depth > GW_HTML_MAX_DEPTH)
        return false;
    const GumboElement *element = &node->v.element;
    account_for(self, element);
    kp_span tag = {element->original_tag.data, element->original_tag.length};
    kp_span name = tag.size ? name_at(kp_span_slice(tag, 1, tag.size)) : KP_SPAN("");
    for (unsigned i = 0; i < element->attributes.length; i++) {
        const GumboAttribute *attribute = element->attributes.data[i];
        if (!gw_allows_attribute(name, attribute->name, attribute->value))
            return false;
    }
    for (unsigned i = 0; i < element->children.length; i++)
        if (!check_node(self, element->children.data[i], depth + 1))
            return false;
    return true;
}

static void *allocate(void *unused, size_t size)
{
    (void)unused;
    return gw_budget_allocate(NULL, size);
}

static void deallocate(void *unused, void *block)
{
    (void)unused;
    (void)block;
}

static bool parse_and_check(void *context)
{
    document *self = context;
    GumboOptions options = kGumboDefaultOptions;
    options.allocator = allocate;
    options.deallocator = deallocate;
    options.max_errors = 0;
    const GumboOutput *tree = gumbo_parse_with_options(&options, self->text.data, self->text.size);
    size_t seen_bytes = self->text.size / 8 + 1;
    self->seen = memset(gw_budget_allocate(NULL, seen_bytes), 0, seen_bytes);
    return check_node(self, tree->root, 0) && !self->start_tags;
}

bool gw_html_is_inert(kp_span html, gw_budget *budget)
{
    if (!html.size || !memchr(html.data, '<', html.size) || gw_frame_is(html))
        return true;
    document self = {.text = html};
    return scan(&self) &&
           (!self.start_tags || gw_budget_run(budget, self.text.size, parse_and_check, &self));
}
