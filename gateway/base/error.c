#include "gateway/base/error.h"

#include <stdarg.h>
#include <stdio.h>

bool gw_fail(gw_error *error, unsigned status, const char *code, const char *format, ...)
{
    error->status = status;
    error->code = code;
    error->retry_after_s = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}
