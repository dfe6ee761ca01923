#include "gateway/client/cli/input.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/image/tree.h"

bool gw_input_read(const char *path, size_t most, kp_buffer *out, gw_error *error)
{
    SB_TREE_FD fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    char chunk[1 << 16];
    out->limit = most + sizeof chunk;
    ssize_t size = -1;
    while (fd >= 0 && out->size <= most && !out->status &&
           (size = read(fd, chunk, sizeof chunk)) > 0)
        kp_buffer_add(out, (kp_span){chunk, (size_t)size});
    return (size >= 0 && !out->status) ||
           gw_fail(error, 400, "io_error", "cannot read %s: %m", path);
}

size_t gw_input_line_at(kp_span text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset && i < text.size; i++)
        line += text.data[i] == '\n';
    return line;
}
