#pragma once

#include <stdint.h>

/* For durations and deadlines. */
int64_t gw_clock_us(void);
/* For what is shown or stored. */
int64_t gw_unix_us(void);
