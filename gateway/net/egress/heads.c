#include "gateway/net/egress/heads.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define HTTP_PORT 80
#define CLOSING_HEADERS "Connection: close\r\n\r\n"

size_t gw_head_size(kp_span bytes, size_t searched)
{
    const char *data = bytes.data;
    for (size_t i = searched ? searched : 1; i < bytes.size; i++)
        if (data[i] == '\n' &&
            (data[i - 1] == '\n' || (i > 1 && data[i - 1] == '\r' && data[i - 2] == '\n')))
            return i + 1;
    return 0;
}

/* Moves what stands before the separator out of `rest`, or all of it. */
static kp_span take_until(kp_span *rest, char separator)
{
    const char *end = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    kp_span taken = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = kp_span_slice(*rest, taken.size + 1, rest->size);
    return taken;
}

static kp_span take_line(kp_span *rest)
{
    kp_span line = take_until(rest, '\n');
    line.size -= line.size && line.data[line.size - 1] == '\r';
    return line;
}

static bool starts_with(kp_span text, const char *start)
{
    return text.size >= strlen(start) && !strncasecmp(text.data, start, strlen(start));
}

static bool is_token(kp_span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum((unsigned char)text.data[i]) &&
            (!text.data[i] || !strchr("!#$%&'*+-.^_`|~", text.data[i])))
            return false;
    return text.size > 0;
}

static bool has_control(kp_span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl((unsigned char)text.data[i]) && text.data[i] != '\t')
            return true;
    return false;
}

static bool is_for_this_hop(kp_span line)
{
    return starts_with(line, "Connection:") || starts_with(line, "Keep-Alive:") ||
           starts_with(line, "Upgrade:") || starts_with(line, "Proxy-");
}

static void add_line(kp_buffer *out, kp_span line)
{
    kp_buffer_add(out, line);
    kp_buffer_add_text(out, "\r\n");
}

static bool malformed(gw_error *error, const char *what)
{
    return gw_fail(error, 400, "malformed", "cellgate's proxy cannot read the request: %s", what);
}

/* Leaves the path and the query in `target`. */
static bool read_target(kp_span *target, gw_proxy_request *request, kp_span *authority,
                        gw_error *error)
{
    *authority = *target;
    if (!request->is_tunnel) {
        if (!starts_with(*target, "http://"))
            return malformed(error, "it takes a whole http:// URL, and CONNECT for all else");
        size_t start = strlen("http://"), end = start;
        while (end < target->size && !strchr("/?#", target->data[end]))
            end++;
        /* Of user:password@host, servers are sent neither. */
        const char *at = memrchr(target->data, '@', end);
        *authority = kp_span_slice(*target, at ? (size_t)(at - target->data) + 1 : start, end);
        kp_span rest = kp_span_slice(*target, end, target->size);
        *target = take_until(&rest, '#');
    }
    kp_span host;
    if (!gw_authority_split(*authority, &host, &request->port) ||
        !gw_host_parse(host, &request->host))
        return malformed(error, "its host or port is not valid");
    if (!request->port && request->is_tunnel)
        return malformed(error, "CONNECT needs a port");
    request->port = request->port ? request->port : HTTP_PORT;
    return true;
}

bool gw_head_read_request(kp_span head, gw_proxy_request *out, kp_buffer *forward, gw_error *error)
{
    gw_proxy_request request = {0};
    kp_span first = take_line(&head), version = first, authority;
    kp_span method = take_until(&version, ' '), target = take_until(&version, ' ');
    if (has_control(first) || !is_token(method) || method.size >= sizeof request.method ||
        memchr(first.data, '\t', first.size) ||
        !(kp_span_is(version, "HTTP/1.1") || kp_span_is(version, "HTTP/1.0")))
        return malformed(error, "it does not start as HTTP/1 does");
    memcpy(request.method, method.data, method.size);
    request.is_tunnel = kp_span_is(method, "CONNECT");
    if (!read_target(&target, &request, &authority, error))
        return false;
    if (request.is_tunnel) {
        *out = request;
        return true;
    }
    kp_buffer_format(forward, "%s %s%.*s %.*s\r\nHost: ", request.method,
                     starts_with(target, "/") ? "" : "/", (int)target.size, target.data,
                     (int)version.size, version.data);
    add_line(forward, authority); /* RFC 9112, 3.2.2: the URL wins over the Host header. */
    for (kp_span line; (line = take_line(&head)).size;) {
        kp_span value = line, name = take_until(&value, ':');
        if (!is_token(name) || name.size == line.size || has_control(line))
            return malformed(error, "a header is not NAME: VALUE on one line");
        request.has_body |=
            starts_with(line, "Content-Length:") || starts_with(line, "Transfer-Encoding:");
        if (!is_for_this_hop(line) && !starts_with(line, "Host:"))
            add_line(forward, line);
    }
    kp_buffer_add_text(forward, CLOSING_HEADERS);
    *out = request;
    return true;
}

unsigned gw_head_pass_response(kp_span head, kp_buffer *forward)
{
    kp_span first = take_line(&head), words = first;
    unsigned status = 0;
    if (!starts_with(take_until(&words, ' '), "HTTP/1.") ||
        !gw_decimal_parse(take_until(&words, ' '), 999, &status) || status < 100)
        return 0;
    add_line(forward, first);
    for (kp_span line; (line = take_line(&head)).size;)
        if (!is_for_this_hop(line))
            add_line(forward, line);
    /* A client that kept the connection would send its next request, to whichever host, here. */
    kp_buffer_add_text(forward, status < 200 ? "\r\n" : CLOSING_HEADERS);
    return status;
}

void gw_head_write_refusal(const gw_error *error, kp_buffer *out)
{
    char reason[sizeof error->message];
    size_t size = strlen(error->message);
    for (size_t i = 0; i < size; i++)
        reason[i] = isprint((unsigned char)error->message[i]) ? error->message[i] : '?';
    reason[size] = '\0';
    kp_buffer_format(out,
                     "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                     "Cellgate-Error: %s\r\n" CLOSING_HEADERS "%s\n",
                     error->status, reason, size + 1, error->code, reason);
}
