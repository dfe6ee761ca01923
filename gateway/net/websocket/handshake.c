#include "gateway/net/websocket/handshake.h"

#include <czmq.h>
#include <sodium.h>
#include <string.h>

#include "gateway/base/memory.h"
#include "kernelproto/rawjson.h"

#define NONCE_BYTES 16
#define BASE64 sodium_base64_VARIANT_ORIGINAL

void gw_websocket_make_key(char out[GW_WEBSOCKET_KEY_SIZE])
{
    unsigned char nonce[NONCE_BYTES];
    randombytes_buf(nonce, sizeof nonce);
    sodium_bin2base64(out, GW_WEBSOCKET_KEY_SIZE, nonce, sizeof nonce, BASE64);
}

bool gw_websocket_accept_key(const char *key, char out[GW_WEBSOCKET_ACCEPT_SIZE])
{
    static const char suffix[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    unsigned char nonce[NONCE_BYTES];
    size_t size = 0;
    if (!key ||
        sodium_base642bin(nonce, sizeof nonce, key, strlen(key), NULL, &size, NULL, BASE64) ||
        size != sizeof nonce)
        return false;
    zdigest_t *sha1 = gw_must(zdigest_new());
    zdigest_update(sha1, (const byte *)key, strlen(key));
    zdigest_update(sha1, (const byte *)suffix, strlen(suffix));
    sodium_bin2base64(out, GW_WEBSOCKET_ACCEPT_SIZE, zdigest_data(sha1), zdigest_size(sha1),
                      BASE64);
    zdigest_destroy(&sha1);
    return true;
}

/* `head` ends with a line break. */
static bool has_header(kp_span head, const char *name, const char *value)
{
    size_t name_size = strlen(name);
    for (const char *end; (end = memchr(head.data, '\n', head.size));) {
        kp_span line;
        (void)kp_span_take(&head, (size_t)(end - head.data) + 1, &line); /* It is within. */
        if (line.size > name_size && !strncasecmp(line.data, name, name_size) &&
            line.data[name_size] == ':')
            return kp_span_is(kp_json_trim(kp_span_slice(line, name_size + 1, line.size)), value);
    }
    return false;
}

bool gw_websocket_read_answer(kp_span bytes, const char *key, const char *subprotocol,
                              gw_websocket_answer *out)
{
    const char *end = bytes.size ? memmem(bytes.data, bytes.size, "\r\n\r\n", 4) : NULL;
    if (!end)
        return false;
    kp_span head = kp_span_slice(bytes, 0, (size_t)(end - bytes.data) + 4);
    *out = (gw_websocket_answer){.rest = kp_span_slice(bytes, head.size, bytes.size)};
    int64_t status = 0;
    size_t at = strlen("HTTP/1.1 ");
    if (kp_span_is(kp_span_slice(head, 0, strlen("HTTP/1.")), "HTTP/1.") &&
        kp_json_read_integer(kp_span_slice(head, at, at + 3), &status) && status >= 100)
        out->status = (unsigned)status;
    char accept[GW_WEBSOCKET_ACCEPT_SIZE];
    out->accepted = out->status == 101 && gw_websocket_accept_key(key, accept) &&
                    has_header(head, "Sec-WebSocket-Accept", accept) &&
                    has_header(head, "Sec-WebSocket-Protocol", subprotocol);
    return true;
}
