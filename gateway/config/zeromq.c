/* The types of the zeromq_* settings. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/config/setting.h"
#include "kernelproto/message.h"

static bool read_ip(const gw_value *value, void *field, gw_error *error)
{
    struct in6_addr address;
    if (inet_pton(AF_INET, value->text, &address) != 1 &&
        inet_pton(AF_INET6, value->text, &address) != 1)
        return gw_config_fail(error, "must be an address, such as 127.0.0.1 or ::1, not \"%.100s\"",
                              value->text);
    return gw_text_value.read(value, field, error);
}

static bool read_ports(const gw_value *value, void *field, gw_error *error)
{
    gw_port_range range = {0};
    if (strcmp(value->text, "any") != 0) {
        char *end;
        range.first = strtol(value->text, &end, 10);
        range.last = *end == '-' ? strtol(end + 1, &end, 10) : 0;
        if (*end || range.first < 1 || range.last < range.first || range.last > UINT16_MAX ||
            range.last - range.first + 1 < KP_CHANNELS)
            return gw_config_fail(error,
                                  "must be `any` or a range of at least %d ports, such as "
                                  "50000-50099, not \"%.100s\"",
                                  KP_CHANNELS, value->text);
    }
    *(gw_port_range *)field = range;
    return true;
}

const gw_value_type gw_ip_value = {"ADDRESS", 0, read_ip, gw_value_release_text};
const gw_value_type gw_ports_value = {"FIRST-LAST", 0, read_ports, NULL};
