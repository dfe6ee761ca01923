#include "kernelproto/status.h"

const char *kp_status_text(kp_status status)
{
    switch (status) {
    case KP_OK:
        return "success";
    case KP_AGAIN:
        return "more bytes are needed";
    case KP_NO_MEMORY:
        return "out of memory";
    case KP_TOO_LARGE:
        return "too large or too deeply nested";
    case KP_BAD_FRAMING:
        return "malformed frames";
    case KP_BAD_JSON:
        return "malformed JSON, or JSON of the wrong type";
    case KP_BAD_HEADER:
        return "the header lacks a valid msg_id, msg_type or session";
    case KP_BAD_CHANNEL:
        return "the channel is not shell, iopub, stdin or control";
    case KP_BAD_SCHEME:
        return "the signature scheme is not hmac-sha256 or hmac-sha512";
    case KP_BAD_CONNECTION_FILE:
        return "the connection file lacks a valid transport, address, key or port";
    case KP_UNSIGNED:
        return "the message is not signed";
    case KP_BAD_SIGNATURE:
        return "the signature is wrong";
    case KP_REPLAYED:
        return "the message was seen before";
    case KP_PEER_REFUSED:
        return "the peer refused the connection";
    }
    return "unknown status";
}
