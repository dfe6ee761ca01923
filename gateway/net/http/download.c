/* An answer that is part of a small file, which is read off the loop. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"

typedef struct {
    gw_request *request;
    unsigned status;
    char *type;
    int fd;
    uint64_t offset, size;
    kp_buffer body;
} download;

static void read_file(void *context)
{
    download *job = context;
    kp_buffer *body = &job->body;
    while (body->size < job->size && kp_buffer_reserve(body, job->size - body->size)) {
        ssize_t size =
            TEMP_FAILURE_RETRY(pread(job->fd, body->data + body->size, job->size - body->size,
                                     (off_t)(job->offset + body->size)));
        if (size <= 0)
            break;
        body->size += (size_t)size;
    }
    close(job->fd);
}

static void answer(void *context)
{
    download *job = context;
    if (job->body.size == job->size)
        gw_answer_bytes(job->request, job->status, job->type, &job->body);
    else
        gw_answer_fail(job->request, 500, "internal_error", "The file cannot be read whole.");
    kp_buffer_release(&job->body);
    free(job->type);
    free(job);
}

void gw_answer_file(gw_request *request, unsigned status, const char *type, int fd, uint64_t offset,
                    uint64_t size)
{
    download *job = gw_alloc(sizeof *job);
    *job = (download){
        request, status, gw_copy_text(type), fd, offset, size, {.limit = GW_STREAM_QUEUE_BYTES}};
    gw_work_run(request->gateway->loop, read_file, answer, job);
}
