/* From the bytes of a saved file to strict JSON, or to the reason why they are no notebook. */
#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernelproto/rawjson.h"
#include "kernelproto/text.h"
#include "notebooks/document.h"

#define UTF8_MARK "\xEF\xBB\xBF"

bool nb_fail(nb_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments); /* Cut if long. */
    va_end(arguments);
    return false;
}

static bool starts_with(kp_span text, const char *start)
{
    return kp_span_is(kp_span_slice(text, 0, strlen(start)), start);
}

/* Windows PowerShell writes UTF-16 for `>`. */
static bool convert_utf16(kp_span file, kp_buffer *out)
{
    size_t room = file.size / 2 * 3, left = room;
    if (!kp_buffer_reserve(out, room))
        return false;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    char *from = (char *)file.data, *to = out->data;
    bool converted = iconv(converter, &from, &file.size, &to, &left) != (size_t)-1;
    iconv_close(converter);
    out->size = room - left;
    *to = '\0';
    return converted;
}

typedef struct {
    size_t line, column;
} position;

static position position_of(kp_span text, size_t offset)
{
    position at = {1, 1};
    for (size_t i = 0; i < offset; i++)
        at = text.data[i] == '\n' ? (position){at.line + 1, 1} : (position){at.line, at.column + 1};
    return at;
}

static bool explain_syntax(kp_span text, nb_error *error)
{
    kp_span trimmed = kp_json_trim(text);
    if (!trimmed.size)
        return nb_fail(error, "The notebook is empty. Save it again from Jupyter.");
    if (starts_with(trimmed, "version https://git-lfs"))
        return nb_fail(error, "This is a Git LFS pointer, not the notebook. Run `git lfs pull`.");
    size_t offset = kp_json_fault(text);
    position at = position_of(text, offset);
    if (starts_with(kp_span_slice(text, offset, text.size), "<<<<<<<"))
        return nb_fail(error, "The notebook has a merge conflict at line %zu. Resolve it first.",
                       at.line);
    if (starts_with(trimmed, "<"))
        return nb_fail(error, "This is a web page, not a notebook. Download the raw file.");
    if (!starts_with(trimmed, "{"))
        return nb_fail(error, "This is not a notebook: an .ipynb file holds a JSON object.");
    /* The fault of a cut escape or word lies at its start. */
    kp_span rest = kp_json_trim(kp_span_slice(text, offset, text.size));
    if (rest.size < strlen("\\uXXXX") && !memchr(rest.data, '}', rest.size))
        return nb_fail(error, "The notebook is cut short: its JSON stops at line %zu.", at.line);
    return nb_fail(error, "The notebook is not valid JSON at line %zu, column %zu.", at.line,
                   at.column);
}

bool nb_file_decode(kp_span file, kp_buffer *out, nb_error *error)
{
    if (file.size > NB_MAX_FILE_BYTES)
        return nb_fail(error, "The notebook is larger than %zu MiB. Clear its outputs.",
                       NB_MAX_FILE_BYTES >> 20);
    kp_buffer_auto converted = {.limit = 2 * NB_MAX_FILE_BYTES};
    if (starts_with(file, "\xFF\xFE") || starts_with(file, "\xFE\xFF")) {
        if (!convert_utf16(file, &converted))
            return nb_fail(error, "The notebook's UTF-16 cannot be read. Save it as UTF-8.");
        file = kp_buffer_span(&converted);
    }
    if (starts_with(file, UTF8_MARK))
        file = kp_span_slice(file, strlen(UTF8_MARK), file.size);
    kp_status status = kp_json_repair(out, file);
    if (status == KP_BAD_JSON)
        return explain_syntax(file, error);
    if (status)
        return nb_fail(error, "The notebook cannot be read: %s.", kp_status_text(status));
    /* A repair would change the code without a word. */
    size_t valid = kp_text_valid_size(file);
    if (valid < file.size)
        return nb_fail(error, "Line %zu of the notebook is not UTF-8. Save it as UTF-8.",
                       position_of(file, valid).line);
    return true;
}
