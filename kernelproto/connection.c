#include "kernelproto/connection.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "kernelproto/rawjson.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const char *const port_names[KP_CHANNELS] = {
    [KP_SHELL] = "shell_port",     [KP_IOPUB] = "iopub_port",  [KP_STDIN] = "stdin_port",
    [KP_CONTROL] = "control_port", [KP_HEARTBEAT] = "hb_port",
};

/* A missing member leaves the default in `out`. */
static bool read_setting(kp_span file, const char *name, char *out, size_t size)
{
    kp_span value = kp_json_get(file, name);
    return !value.size || (kp_json_read_name(value, out, size) && out[0]);
}

static bool read_address(kp_span file, kp_connection *connection)
{
    for (size_t channel = 0; channel < KP_CHANNELS; channel++) {
        int64_t port = 0;
        if (!kp_json_read_integer(kp_json_get(file, port_names[channel]), &port) || port < 1 ||
            port > UINT16_MAX)
            return false;
        connection->ports[channel] = (uint16_t)port;
    }
    return read_setting(file, "ip", connection->ip, sizeof connection->ip) &&
           read_setting(file, "transport", connection->transport, sizeof connection->transport) &&
           (!strcmp(connection->transport, "tcp") || !strcmp(connection->transport, "ipc"));
}

/* Decodes straight into the final allocation, so that no copy is left unwiped. A byte of JSON
 * decodes to three at most: a bad one becomes U+FFFD. */
static kp_status read_key(kp_span value, kp_buffer *key)
{
    /* A file that forgot its key must not turn signing off. */
    if (kp_json_type_of(value) != KP_JSON_STRING)
        return KP_BAD_CONNECTION_FILE;
    kp_span inside = kp_json_inside(value);
    size_t room = 3 * inside.size;
    if (!kp_buffer_reserve(key, room))
        return key->status;
    key->size = kp_json_decode(&inside, key->data, room);
    key->data[key->size] = '\0';
    return KP_OK;
}

kp_status kp_connection_parse(kp_span text, kp_connection *out)
{
    if (text.size > KP_MAX_CONNECTION_FILE_BYTES)
        return KP_TOO_LARGE;
    if (kp_span_is(kp_span_slice(text, 0, strlen(BYTE_ORDER_MARK)), BYTE_ORDER_MARK))
        text = kp_span_slice(text, strlen(BYTE_ORDER_MARK), text.size);
    text = kp_json_trim(text);
    bool strict = false;
    kp_connection parsed = {.transport = "tcp", .ip = "127.0.0.1", .scheme = "hmac-sha256"};
    if (kp_json_check(text, &strict) || !read_address(text, &parsed))
        return KP_BAD_CONNECTION_FILE;
    if (!read_setting(text, "signature_scheme", parsed.scheme, sizeof parsed.scheme) ||
        (strcmp(parsed.scheme, "hmac-sha256") != 0 && strcmp(parsed.scheme, "hmac-sha512") != 0))
        return KP_BAD_SCHEME;
    kp_status status = read_key(kp_json_get(text, "key"), &parsed.key);
    if (!status)
        *out = parsed;
    return status;
}

void kp_connection_release(kp_connection *connection)
{
    if (connection->key.data)
        sodium_memzero(connection->key.data, connection->key.capacity);
    kp_buffer_release(&connection->key);
}

void kp_connection_write(const kp_connection *connection, const char *kernel_name, kp_buffer *out)
{
    kp_buffer_add_text(out, "{");
    for (size_t channel = 0; channel < KP_CHANNELS; channel++)
        kp_buffer_format(out, "\"%s\":%u,", port_names[channel], connection->ports[channel]);
    kp_buffer_add_text(out, "\"transport\":");
    kp_json_write_string(out, kp_span_of(connection->transport));
    kp_buffer_add_text(out, ",\"ip\":");
    kp_json_write_string(out, kp_span_of(connection->ip));
    kp_buffer_add_text(out, ",\"kernel_name\":");
    kp_json_write_string(out, kp_span_of(kernel_name));
    kp_buffer_add_text(out, ",\"signature_scheme\":");
    kp_json_write_string(out, kp_span_of(connection->scheme));
    kp_buffer_add_text(out, ",\"key\":");
    kp_json_write_string(out, kp_buffer_span(&connection->key));
    kp_buffer_add_text(out, "}");
}

void kp_connection_endpoint(const kp_connection *connection, kp_channel channel,
                            char out[KP_ENDPOINT_SIZE])
{
    _Static_assert(sizeof connection->ip + sizeof "tcp://[]:65535" <= KP_ENDPOINT_SIZE,
                   "no endpoint is cut short");
    const char *ip = connection->ip;
    unsigned port = connection->ports[channel];
    if (!strcmp(connection->transport, "ipc"))
        (void)snprintf(out, KP_ENDPOINT_SIZE, "ipc://%s-%u", ip, port);
    else if (strchr(ip, ':') && ip[0] != '[')
        (void)snprintf(out, KP_ENDPOINT_SIZE, "tcp://[%s]:%u", ip, port);
    else
        (void)snprintf(out, KP_ENDPOINT_SIZE, "tcp://%s:%u", ip, port);
}
