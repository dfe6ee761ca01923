#pragma once

typedef enum {
    KP_OK = 0,
    KP_AGAIN, /* Not a failure: more bytes are needed. */
    KP_NO_MEMORY,
    KP_TOO_LARGE,
    KP_BAD_FRAMING,
    KP_BAD_JSON,
    KP_BAD_HEADER,
    KP_BAD_CHANNEL,
    KP_BAD_SCHEME,
    KP_BAD_CONNECTION_FILE,
    KP_UNSIGNED,
    KP_BAD_SIGNATURE,
    KP_REPLAYED,
    KP_PEER_REFUSED,
} kp_status;

/* A short static phrase for error messages. */
const char *kp_status_text(kp_status status);
