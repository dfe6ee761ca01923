#include "gateway/net/http/syntax.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#define BLANKS " \t"
#define TERMINATOR KP_SPAN("\0")

void gw_pairs_add(kp_buffer *pairs, const char *name, const char *value)
{
    kp_buffer_add(pairs, (kp_span){name, strlen(name) + 1});
    kp_buffer_add(pairs, (kp_span){value, strlen(value) + 1});
}

bool gw_pairs_next(const kp_buffer *pairs, size_t *cursor, const char **name, const char **value)
{
    if (pairs->status != KP_OK || *cursor >= pairs->size)
        return false;
    *name = pairs->data + *cursor;
    *value = *name + strlen(*name) + 1;
    *cursor = (size_t)(*value - pairs->data) + strlen(*value) + 1;
    return true;
}

const char *gw_pairs_get(const kp_buffer *pairs, const char *name,
                         int (*compare)(const char *, const char *))
{
    const char *key, *value;
    for (size_t cursor = 0; gw_pairs_next(pairs, &cursor, &key, &value);)
        if (compare(key, name) == 0)
            return value;
    return NULL;
}

static int hex_value(char digit)
{
    if (!isxdigit((unsigned char)digit))
        return -1;
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

/* Appends the text and a NUL. A % that begins no escape stands for itself. */
static void add_decoded(kp_buffer *out, kp_span text, bool plus_is_space)
{
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%' && text.size - i > 2 && hex_value(text.data[i + 1]) >= 0 &&
            hex_value(text.data[i + 2]) >= 0) {
            byte = (char)(hex_value(text.data[i + 1]) * 16 + hex_value(text.data[i + 2]));
            i += 2;
        } else if (byte == '+' && plus_is_space) {
            byte = ' ';
        }
        kp_buffer_add(out, (kp_span){&byte, 1});
    }
    kp_buffer_add(out, TERMINATOR);
}

bool gw_target_split(const char *target, kp_buffer *path, kp_buffer *query)
{
    /* RFC 9112, 3.2.2: a server must accept a whole URL too. */
    if (strncasecmp(target, "http://", 7) == 0 || strncasecmp(target, "https://", 8) == 0) {
        target = strchr(target, '/') + 2;
        target += strcspn(target, "/?");
    }
    const char *rest = strchrnul(target, '?');
    const char *nul = strstr(target, "%00");
    kp_buffer_add(path, (kp_span){target, (size_t)((nul && nul < rest ? nul : rest) - target)});
    if (nul)
        return false;
    while (*rest) {
        kp_span item = {rest + 1, strcspn(rest + 1, "&")};
        size_t name_size = strcspn(item.data, "=&");
        if (item.size) {
            add_decoded(query, kp_span_slice(item, 0, name_size), true);
            add_decoded(query, kp_span_slice(item, name_size + 1, item.size), true);
        }
        rest = item.data + item.size;
    }
    return true;
}

static void add_param(kp_buffer *params, kp_span name, kp_span value)
{
    kp_buffer_add(params, name);
    kp_buffer_add(params, TERMINATOR);
    add_decoded(params, value, false);
}

bool gw_pattern_match(const char *pattern, const char *path, kp_buffer *params)
{
    kp_buffer_truncate(params, 0);
    while (*pattern == '/') {
        kp_span wanted = {pattern + 1, strcspn(pattern + 1, "/")};
        bool named = wanted.size > 2 && wanted.data[0] == '{';
        if (named && strstr(wanted.data, "...}") == wanted.data + wanted.size - 4) {
            if (*path && *path != '/')
                return false;
            add_param(params, kp_span_slice(wanted, 1, wanted.size - 4),
                      kp_span_of(*path ? path + 1 : path));
            return true;
        }
        if (*path != '/')
            return false;
        kp_span given = {path + 1, strcspn(path + 1, "/")};
        if (named && given.size)
            add_param(params, kp_span_slice(wanted, 1, wanted.size - 1), given);
        else if (given.size != wanted.size || memcmp(given.data, wanted.data, given.size) != 0)
            return false;
        pattern = wanted.data + wanted.size;
        path = given.data + given.size;
    }
    return !*path || strcmp(path, "/") == 0;
}

bool gw_list_has(const char *list, kp_span item)
{
    for (const char *at = list; at && *at; at += strcspn(at, ",")) {
        at += strspn(at, "," BLANKS);
        size_t size = strcspn(at, ",;");
        while (size && strchr(BLANKS, at[size - 1]))
            size--;
        if (size && size == item.size && strncasecmp(at, item.data, size) == 0)
            return true;
    }
    return false;
}

const char *gw_authorization_token(const char *header)
{
    if (!header)
        return NULL;
    size_t size = strcspn(header, BLANKS);
    const char *token = header + size + strspn(header + size, BLANKS);
    return *token && gw_list_has("bearer,token", (kp_span){header, size}) ? token : NULL;
}

kp_span gw_host_name(const char *host)
{
    return *host == '[' ? (kp_span){host + 1, strcspn(host + 1, "]")}
                        : (kp_span){host, strcspn(host, ":")};
}

bool gw_host_is_fixed(kp_span name)
{
    const size_t suffix_size = strlen(".localhost");
    if (gw_list_has("localhost", name) ||
        (name.size > suffix_size &&
         gw_list_has(".localhost", kp_span_slice(name, name.size - suffix_size, name.size))))
        return true;
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr address;
    if (!name.size || name.size >= sizeof text)
        return false;
    memcpy(text, name.data, name.size);
    return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}
