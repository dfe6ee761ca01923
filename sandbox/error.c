#include "sandbox/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int sb_fail(sb_error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return code;
}

int sb_fail_call(sb_error *error, int code, const char *format, ...)
{
    char step[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
    return sb_fail(error, code, "%s: %s", step, strerror(-code));
}
