#include "gateway/output/allowlist.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/output/text.h"

/* The lists are in the order of strcmp. Forms, frames, animation and MathML are left out on
 * purpose, and so are data-* attributes, with which a click runs one of JupyterLab's commands.
 * "na" is no element: pandas writes a missing value as <NA>, and a Styler does not escape it. */
/* clang-format off */
static const char *const elements[] = {
    "a", "abbr", "address", "article", "aside", "audio", "b", "bdi", "bdo", "big", "blockquote",
    "body", "br", "caption", "cc:agent", "cc:license", "cc:work", "center", "circle", "cite",
    "clippath", "code", "col", "colgroup", "dc:contributor", "dc:coverage", "dc:creator", "dc:date",
    "dc:description", "dc:format", "dc:identifier", "dc:language", "dc:publisher", "dc:relation",
    "dc:rights", "dc:source", "dc:subject", "dc:title", "dc:type", "dd", "defs", "del", "desc",
    "details", "dfn", "div", "dl", "dt", "ellipse", "em", "feblend", "fecolormatrix", "fecomposite",
    "feflood", "fegaussianblur", "femerge", "femergenode", "feoffset", "figcaption", "figure",
    "filter", "font", "footer", "g", "h1", "h2", "h3", "h4", "h5", "h6", "head", "header", "hr",
    "html", "i", "image", "img", "input", "ins", "kbd", "label", "li", "line", "lineargradient",
    "main", "mark", "marker", "mask", "metadata", "meter", "na", "nav", "ol", "p", "path",
    "pattern", "polygon", "polyline", "pre", "progress", "q", "radialgradient", "rdf:bag", "rdf:li",
    "rdf:rdf", "rect", "rp", "rt", "ruby", "s", "samp", "section", "small", "source", "span",
    "stop", "strike", "strong", "style", "sub", "summary", "sup", "svg", "symbol", "table", "tbody",
    "td", "text", "textpath", "tfoot", "th", "thead", "time", "title", "tr", "tspan", "tt", "u",
    "ul", "use", "var", "video", "wbr",
};
static const char *const plain_attributes[] = {
    "abbr", "align", "alignment-baseline", "alt", "autoplay", "baseline-shift", "baseprofile",
    "bgcolor", "border", "cellpadding", "cellspacing", "checked", "class", "clip-rule",
    "clippathunits", "color", "cols", "colspan", "controls", "cx", "cy", "d", "datetime", "dir",
    "disabled", "display", "dominant-baseline", "download", "dx", "dy", "face", "fill-opacity",
    "fill-rule", "filterunits", "flood-color", "flood-opacity", "font-family", "font-size",
    "font-stretch", "font-style", "font-variant", "font-weight", "for", "fx", "fy",
    "gradienttransform", "gradientunits", "halign", "headers", "height", "hidden", "high", "id",
    "image-rendering", "in", "in2", "lang", "lengthadjust", "letter-spacing", "loading", "loop",
    "low", "markerheight", "markerunits", "markerwidth", "maskunits", "max", "media", "min", "mode",
    "muted", "nowrap", "offset", "opacity", "open", "operator", "optimum", "orient", "overflow",
    "patterncontentunits", "patterntransform", "patternunits", "points", "preload",
    "preserveaspectratio", "r", "rdf:about", "rdf:resource", "refx", "refy", "rel", "result",
    "reversed", "role", "rotate", "rowspan", "rx", "ry", "scope", "scoped", "shape-rendering",
    "size", "space", "span", "spreadmethod", "start", "startoffset", "stddeviation", "stop-color",
    "stop-opacity", "stroke-dasharray", "stroke-dashoffset", "stroke-linecap", "stroke-linejoin",
    "stroke-miterlimit", "stroke-opacity", "stroke-width", "summary", "target", "text-anchor",
    "text-decoration", "text-rendering", "textlength", "title", "transform", "type", "valign",
    "value", "values", "vector-effect", "version", "viewbox", "visibility", "width", "x", "x1",
    "x2", "xlink", "xlink:title", "xml:lang", "xml:space", "xmlns", "xmlns:cc", "xmlns:dc",
    "xmlns:rdf", "xmlns:xlink", "y", "y1", "y2",
};
static const char *const css_attributes[] = {
    "clip-path", "fill", "filter", "marker-end", "marker-mid", "marker-start", "mask", "stroke",
    "style",
};
static const char *const url_attributes[] = {
    "cite", "href", "poster", "src", "xlink:href",
};
static const char *const schemes[] = {
    "ftp", "http", "https", "mailto", "tel",
};
/* clang-format on */

#define LISTS(list, name) lists(list, sizeof(list) / sizeof *(list), name)

static int compare(const void *name, const void *entry)
{
    return strcmp(name, *(const char *const *)entry);
}

static bool lists(const char *const *list, size_t count, kp_span name)
{
    char lower[32];
    if (name.size >= sizeof lower)
        return false;
    for (size_t i = 0; i < name.size; i++)
        if (!(lower[i] = (char)tolower((unsigned char)name.data[i])))
            return false;
    lower[name.size] = '\0';
    return bsearch(lower, list, count, sizeof *list, compare);
}

bool gw_allows_element(kp_span name)
{
    return LISTS(elements, name);
}

bool gw_allows_url(kp_span url)
{
    /* A data: URL has an origin of its own, and these kinds are not run where they are embedded. */
    static const char *const data[] = {"data:image/",     "data:audio/",   "data:video/",
                                       "data:text/plain", "data:text/csv", "data:application/"};
    for (size_t i = 0; i < sizeof data / sizeof *data; i++)
        if (gw_text_starts_with(url, data[i]))
            return true;
    for (size_t i = 0; i < url.size; i++) {
        char byte = url.data[i];
        if (byte == ':')
            return LISTS(schemes, kp_span_slice(url, 0, i));
        if (byte == '/' || byte == '?' || byte == '#')
            break;
        /* It may begin a character reference that the browser knows and the parser does not. */
        if (byte == '&')
            return false;
    }
    return true;
}

bool gw_allows_tex(kp_span text)
{
    return !gw_text_contains(text, "\\href") && !gw_text_contains(text, "\\mmlToken") &&
           !gw_text_contains(text, "\\data{");
}

bool gw_allows_css(const char *css)
{
    /* An escape could spell any of the others. */
    static const char *const refused[] = {"\\",   "@import",     "image(",     "image-set(",
                                          "src(", "expression(", "javascript:"};
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        if (strcasestr(css, refused[i]))
            return false;
    for (const char *at = css; (at = strchr(at, '(')); at++) {
        if (at - css < 3 || strncasecmp(at - 3, "url", 3) != 0)
            continue;
        const char *url = at + 1 + strspn(at + 1, " \"'");
        if (*url != '#' && strncasecmp(url, "data:", strlen("data:")) != 0)
            return false;
    }
    return true;
}

bool gw_allows_attribute(kp_span element, const char *name, const char *value)
{
    kp_span key = kp_span_of(name);
    /* Some browsers run the event handlers of what it copies from another document. */
    if (element.size == strlen("use") && gw_text_starts_with(element, "use") &&
        LISTS(url_attributes, key))
        return value[0] == '#';
    return LISTS(plain_attributes, key) || gw_text_starts_with(key, "aria-") ||
           (LISTS(css_attributes, key) && gw_allows_css(value)) ||
           (LISTS(url_attributes, key) && gw_allows_url(kp_span_of(value)));
}
