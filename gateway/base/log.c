#include "gateway/base/log.h"

#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"

#define MAX_VALUE_BYTES 1024

static gw_log_level least_level = GW_LOG_INFO;
static atomic_ulong lines_dropped;

void gw_log_set_level(gw_log_level least)
{
    least_level = least;
}

void gw_log_pairs(gw_log_level level, const char *const *event_and_pairs)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < least_level)
        return;
    char date[KP_DATE_SIZE];
    kp_date_format(gw_unix_us(), date);
    kp_buffer_auto line = {0};
    kp_buffer_format(&line, "{\"time\":\"%s\",\"level\":\"%s\",\"event\":\"%s\"", date,
                     names[level], event_and_pairs[0]);
    unsigned long dropped = atomic_exchange(&lines_dropped, 0);
    if (dropped)
        kp_buffer_format(&line, ",\"lines_dropped\":%lu", dropped);
    for (const char *const *pair = event_and_pairs + 1; pair[0]; pair += 2) {
        if (!pair[1])
            continue;
        size_t before = line.size;
        kp_buffer_format(&line, ",\"%s\":", pair[0]);
        kp_json_write_string(&line, kp_text_head(kp_span_of(pair[1]), MAX_VALUE_BYTES));
        /* A writable pipe takes this much whole, without blocking. */
        if (line.size > PIPE_BUF - 2)
            kp_buffer_truncate(&line, before);
    }
    kp_buffer_add_text(&line, "}\n");
    struct pollfd sink = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (line.status || poll(&sink, 1, 0) < 1 || write(sink.fd, line.data, line.size) < 0)
        atomic_fetch_add(&lines_dropped, dropped + 1);
}
