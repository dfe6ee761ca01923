/* multipart/form-data (RFC 7578), piece by piece. The parser keeps no bytes: it leaves in `rest`
 * what it cannot judge yet, and the caller offers that again with more behind it. */
#pragma once

#include <limits.h>

#include "kernelproto/span.h"

#define GW_MAX_BOUNDARY 70
#define GW_MAX_PART_HEAD 16384 /* Also the most that is ever left in `rest`. */

typedef enum {
    GW_PART_WAIT, /* For more bytes. */
    GW_PART_BEGIN,
    GW_PART_DATA,
    GW_PART_END,
    GW_PART_BAD, /* Final. */
} gw_part_event;

typedef struct {
    enum { GW_AT_START, GW_IN_PREAMBLE, GW_IN_HEAD, GW_IN_BODY, GW_PAST_END } state;
    char delimiter[sizeof "\r\n--" + GW_MAX_BOUNDARY];
    /* From GW_PART_BEGIN on. A part that is no file has neither. */
    bool is_file;
    char file_name[PATH_MAX];
} gw_multipart;

/* False unless the type is multipart/form-data with a good boundary. */
bool gw_multipart_begin(gw_multipart *parser, const char *content_type);
/* For GW_PART_DATA, `data` is a part of what `rest` was. The body is whole in GW_PAST_END. */
gw_part_event gw_multipart_next(gw_multipart *parser, kp_span *rest, kp_span *data);
