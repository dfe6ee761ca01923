#include "sandbox/image/job.h"

#include <stdarg.h>
#include <stdio.h>

static void make_printable(char *text)
{
    for (unsigned char *byte = (unsigned char *)text; *byte; byte++) {
        if (*byte < 0x20 || *byte == 0x7f)
            *byte = '?';
        else if (byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] <= 0x9f)
            byte[0] = byte[1] = '?';
    }
}

void sb_image_job_report(const sb_image_job *job, const char *format, ...)
{
    if (!job->progress)
        return;
    char line[sizeof job->error];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    job->progress(line);
}

int sb_image_job_fail(sb_image_job *job, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->error, sizeof job->error, format, arguments);
    va_end(arguments);
    make_printable(job->error);
    return error;
}
