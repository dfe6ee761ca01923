#include "gateway/websocket/handshake.h"

#include <czmq.h>
#include <sodium.h>
#include <string.h>

#include "gateway/base/memory.h"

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
