#include "gateway/config/textfile.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/config/setting.h"

static bool starts_with(kp_span bytes, const char *mark)
{
    return kp_span_is(kp_span_slice(bytes, 0, strlen(mark)), mark);
}

static bool add_lines(kp_span text, kp_buffer *out, gw_error *error)
{
    if (text.size && memchr(text.data, 0, text.size))
        return gw_config_fail(error, "is not a text file; save it as UTF-8");
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '\n' || i == 0 || text.data[i - 1] != '\r')
            kp_buffer_add(out, text.data[i] == '\r' ? KP_SPAN("\n") : (kp_span){text.data + i, 1});
    return out->status == KP_OK || gw_config_fail(error, "is larger than %zu bytes", out->limit);
}

static bool add_utf16(kp_span bytes, kp_buffer *out, gw_error *error)
{
    size_t room = bytes.size * 2;
    gw_text_auto *text = gw_alloc(room);
    char *from = (char *)bytes.data, *to = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return gw_config_fail(error, "is in UTF-16; save it as UTF-8");
    size_t result = iconv(converter, &from, &bytes.size, &to, &room);
    iconv_close(converter);
    if (result == (size_t)-1)
        return gw_config_fail(error, "is damaged UTF-16; save it as UTF-8");
    return add_lines((kp_span){text, (size_t)(to - text)}, out, error);
}

bool gw_config_decode(kp_span bytes, kp_buffer *out, gw_error *error)
{
    if (starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff"))
        return add_utf16(bytes, out, error);
    size_t mark = starts_with(bytes, "\xef\xbb\xbf") ? 3 : 0;
    return add_lines(kp_span_slice(bytes, mark, bytes.size), out, error);
}

bool gw_config_read_text(int fd, kp_buffer *out, gw_error *error)
{
    kp_buffer_auto bytes = {.limit = out->limit};
    char chunk[16384];
    for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) != 0;) {
        if (size < 0)
            return gw_config_fail(error, "cannot be read: %s", strerror(errno));
        kp_buffer_add(&bytes, (kp_span){chunk, (size_t)size});
        if (bytes.status != KP_OK)
            return gw_config_fail(error, "is larger than %zu bytes", out->limit);
    }
    return gw_config_decode(kp_buffer_span(&bytes), out, error);
}
