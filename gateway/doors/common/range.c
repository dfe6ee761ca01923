#include "gateway/doors/common/range.h"

#include <strings.h>

static void skip_blanks(kp_span *rest)
{
    while (rest->size && (rest->data[0] == ' ' || rest->data[0] == '\t'))
        *rest = kp_span_slice(*rest, 1, rest->size);
}

/* -1 without digits. A number too large for any file reads as INT64_MAX. */
static int64_t take_number(kp_span *rest)
{
    int64_t number = -1;
    while (rest->size && rest->data[0] >= '0' && rest->data[0] <= '9') {
        int digit = rest->data[0] - '0';
        number = number < 0                          ? digit
                 : number > (INT64_MAX - digit) / 10 ? INT64_MAX
                                                     : number * 10 + digit;
        *rest = kp_span_slice(*rest, 1, rest->size);
    }
    return number;
}

gw_range gw_range_parse(kp_span header, int64_t file_size)
{
    const gw_range whole = {GW_RANGE_WHOLE, 0, file_size}, none = {GW_RANGE_UNSATISFIABLE, 0, 0};
    kp_span unit, dash;
    if (!kp_span_take(&header, sizeof "bytes", &unit) ||
        strncasecmp(unit.data, "bytes=", unit.size) != 0)
        return whole;
    skip_blanks(&header);
    int64_t first = take_number(&header);
    if (!kp_span_take(&header, 1, &dash) || dash.data[0] != '-')
        return whole;
    int64_t last = take_number(&header);
    skip_blanks(&header);
    if (header.size || (first < 0 && last < 0) || (last >= 0 && last < first))
        return whole;

    if (first < 0) { /* The last so many bytes. */
        int64_t size = last < file_size ? last : file_size;
        return !last ? none : !size ? whole : (gw_range){GW_RANGE_PART, file_size - size, size};
    }
    if (first >= file_size)
        return none;
    int64_t end = last < 0 || last >= file_size ? file_size : last + 1;
    return (gw_range){GW_RANGE_PART, first, end - first};
}
