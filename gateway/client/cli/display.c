#include "gateway/client/cli/display.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/media.h"
#include "gateway/client/cli/terminal.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"

static bool show(int fd, kp_span text)
{
    FILE *to = fd == STDOUT_FILENO ? stdout : stderr;
    if (!isatty(fd))
        return fwrite(text.data, 1, text.size, to) == text.size && fflush(to) == 0;
    kp_buffer_auto plain = {0};
    kp_text_strip_escapes(&plain, text);
    /* Progress bars need their carriage returns. */
    kp_span rest = kp_buffer_span(&plain);
    for (const char *end; (end = memchr(rest.data, '\r', rest.size));) {
        size_t size = (size_t)(end - rest.data);
        gw_print_plain(to, kp_span_slice(rest, 0, size));
        fputc('\r', to);
        rest = kp_span_slice(rest, size + 1, rest.size);
    }
    gw_print_plain(to, rest);
    return fflush(to) == 0;
}

bool gw_display_string(int fd, kp_span string)
{
    kp_buffer_auto text = {0};
    return !kp_json_read_string(&text, string) || show(fd, kp_buffer_span(&text));
}

static bool save_plot(gw_display *self, const char *extension, kp_span bytes, gw_error *error)
{
    self->plot_bytes += bytes.size;
    if (++self->plot_count > GW_DISPLAY_MAX_PLOTS || self->plot_bytes > GW_DISPLAY_MAX_PLOT_BYTES) {
        fputs("cellgate: there are too many plots, and no more are saved\n", stderr);
        self->folder = NULL;
        return true;
    }
    char path[PATH_MAX];
    FILE *file = NULL;
    if (mkdir(self->folder, ACCESSPERMS) < 0 && errno != EEXIST)
        return gw_fail(error, 500, "io_error", "cannot make the folder %s: %m", self->folder);
    do {
        snprintf(path, sizeof path, "%s/plot-%u.%s", self->folder, ++self->last_number, extension);
        file = fopen(path, "wxe");
    } while (!file && errno == EEXIST);
    bool written = file && fwrite(bytes.data, 1, bytes.size, file) == bytes.size;
    if (!file || fclose(file) != 0 || !written)
        return gw_fail(error, 500, "io_error", "cannot write %s: %m", path);
    fprintf(stderr, "Saved %s\n", path);
    return true;
}

bool gw_display_event(gw_display *display, kp_span event, gw_error *error)
{
    enum { TYPE, TEXT, DATA, EVENTS, COUNT };
    static const char *const names[COUNT] = {"type", "text", "data", "events"};
    kp_span members[COUNT];
    kp_json_pick(event, names, COUNT, members);
    kp_buffer_auto shown = {0};
    int64_t dropped = 0;
    if (kp_json_is(members[TYPE], "dropped") && kp_json_read_integer(members[EVENTS], &dropped))
        fprintf(stderr,
                "\ncellgate: %lld pieces of output were lost, since it was read too slowly\n",
                (long long)dropped);
    const gw_picture_format *format =
        display->folder ? gw_bundle_read_picture(members[DATA], &shown) : NULL;
    if (format)
        return save_plot(display, format->extension, kp_buffer_span(&shown), error);
    if (!kp_json_read_string(&shown, members[TEXT]))
        gw_bundle_write_text(members[DATA], &shown);
    if (kp_json_is(members[TYPE], "stderr")) {
        show(STDERR_FILENO, kp_buffer_span(&shown));
        return true;
    }
    return show(STDOUT_FILENO, kp_buffer_span(&shown)) ||
           gw_fail(error, 500, errno == EPIPE ? "closed" : "io_error", "cannot print: %m");
}
