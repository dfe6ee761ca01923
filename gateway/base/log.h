/* The log: one JSON object a line on standard error. Never log a token, a key, code or the value of
 * a variable. A line that standard error cannot take at once is dropped and counted. */
#pragma once

typedef enum { GW_LOG_DEBUG, GW_LOG_INFO, GW_LOG_WARNING, GW_LOG_ERROR } gw_log_level;

/* Set once, before any thread starts. The default is GW_LOG_INFO. */
void gw_log_set_level(gw_log_level least);

/* After the event's name come pairs of C strings, a name and any bytes. A NULL value is left out.
 * Safe on any thread. */
#define gw_log(level, ...) gw_log_pairs(level, (const char *const[]){__VA_ARGS__, 0})
void gw_log_pairs(gw_log_level level, const char *const *event_and_pairs);
