/* Moves bytes between a sandbox's pipes and its link, and calls the init's services. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/base/memory.h"
#include "gateway/kernel/parts.h"
#include "kernelproto/text.h"

/* Read in one turn of the loop, so that a flood delays nobody else for long. */
#define READ_BYTES (128 << 10)
#define QUOTED_OUTPUT_BYTES 1500

static void flush(void *context)
{
    gw_kernel *self = context;
    const char *data;
    size_t size = 0;
    if (gw_kernel_is_alive(self) && self->handlers->writing)
        self->handlers->writing(self->context);
    while (gw_kernel_is_alive(self) && (size = sb_link_output(self->link, &data)) > 0) {
        ssize_t sent = write(self->launched.fds[SB_FD_INPUT], data, size);
        if (sent < 0) {
            /* Any other failure means that the sandbox has ended, which its output shows too. */
            size = errno == EAGAIN ? size : 0;
            break;
        }
        sb_link_sent(self->link, (size_t)sent);
    }
    if (gw_kernel_is_alive(self) && sb_link_output(self->link, &data) == 0)
        gw_kernel_confirm_sent(self);
    if (self->input.loop)
        gw_watch_change(&self->input, size ? EPOLLOUT : 0);
}

static void input_ready(void *context, uint32_t events)
{
    gw_kernel *self = context;
    if (events & EPOLLERR)
        gw_watch_stop(&self->input);
    else
        flush(self);
}

static void report_end(gw_kernel *self)
{
    char cause[sizeof(sb_error)];
    ssize_t size = recv(self->launched.fds[SB_FD_INPUT], cause, sizeof cause, MSG_DONTWAIT);
    if (size > 0)
        gw_kernel_report_dead(self, "%.*s", (int)size, cause);
    else
        gw_kernel_report_dead(self, "the sandbox ended");
}

static void output_ready(void *context, uint32_t events)
{
    (void)events;
    gw_kernel *self = context;
    char chunk[READ_BYTES];
    ssize_t got = read(self->launched.fds[SB_FD_OUTPUT], chunk, sizeof chunk);
    int result = got > 0 ? sb_link_receive(self->link, chunk, (size_t)got) : 0;
    if (got == 0 || (got < 0 && errno != EAGAIN))
        report_end(self);
    else if (result == -EPROTO)
        gw_kernel_report_dead(self, "the sandbox broke the protocol of its stream");
    else if (result < 0)
        gw_kernel_die(self, "the stream to the sandbox failed: %s", strerror(-result));
}

static void welcomed(void *context)
{
    (void)context; /* The kernel's sockets say more. */
}

static void kernel_exited(void *context, int wait_status, const char *output, size_t size)
{
    gw_kernel *self = context;
    /* Later on, its output is the user's, and belongs in no log. */
    kp_span tail = kp_text_tail((kp_span){output, self->argv ? size : 0}, QUOTED_OUTPUT_BYTES);
    kp_buffer_auto plain = {0};
    kp_buffer_add_text(&plain, tail.size && !self->started ? ". It said:\n" : "");
    if (plain.size)
        kp_text_strip_escapes(&plain, tail);
    const char *said = kp_buffer_span(&plain).data;
    if (WIFSIGNALED(wait_status))
        gw_kernel_report_dead(self, "the kernel was killed by signal %d (%s)%s",
                              WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)), said);
    else
        gw_kernel_report_dead(self, "the kernel exited with code %d%s", WEXITSTATUS(wait_status),
                              said);
}

static void accepted(void *context, sb_channel *channel)
{
    gw_kernel *self = context;
    if (gw_kernel_is_alive(self) && self->handlers->accepted)
        self->handlers->accepted(self->context, channel);
    else
        sb_channel_close(&channel);
}

static void writable(void *context)
{
    gw_kernel *self = context;
    if (!gw_timer_is_running(&self->flush))
        gw_timer_start(&self->flush, 0);
}

void gw_kernel_open_stream(gw_kernel *kernel)
{
    static const sb_link_handlers handlers = {welcomed, kernel_exited, accepted, writable};
    gw_loop *loop = kernel->kernels->gateway->loop;
    const int *fds = kernel->launched.fds;
    gw_timer_init(&kernel->flush, loop, flush, kernel);
    kernel->link = gw_must(sb_link_new(&handlers, kernel));
    writable(kernel);
    int result = gw_watch_start(&kernel->input, loop, fds[SB_FD_INPUT], 0, input_ready, kernel);
    if (result == 0)
        result =
            gw_watch_start(&kernel->output, loop, fds[SB_FD_OUTPUT], EPOLLIN, output_ready, kernel);
    if (result < 0)
        gw_kernel_die(kernel, "cannot watch the sandbox: %s", strerror(-result));
}

void gw_kernel_close_stream(gw_kernel *kernel)
{
    gw_watch_stop(&kernel->input);
    gw_watch_stop(&kernel->output);
    sb_link *link = kernel->link;
    kernel->link = NULL;
    sb_link_destroy(&link);
}

typedef struct {
    gw_kernel *kernel;
    gw_kernel_returned *returned;
} service_call;

static void call_returned(void *context, int result, const char *text, size_t size)
{
    service_call call = *(service_call *)context;
    free(context);
    if (call.returned)
        call.returned(call.kernel, gw_kernel_is_alive(call.kernel) ? result : -EPIPE,
                      (kp_span){text, size});
}

/* `returned` may be NULL. For a kernel that has no room for a call, it runs at once. */
void gw_kernel_call(gw_kernel *kernel, sb_service service, kp_span arguments,
                    gw_kernel_returned *returned)
{
    static const sb_channel_handlers handlers = {.closed = call_returned};
    service_call *call = gw_alloc(sizeof *call);
    *call = (service_call){kernel, returned};
    if (!kernel->link ||
        !sb_channel_open(kernel->link, service, arguments.data, arguments.size, &handlers, call))
        call_returned(call, -ENOBUFS, "", 0);
}

void gw_words_add(kp_buffer *words, const char *word)
{
    kp_buffer_add(words, (kp_span){word, strlen(word) + 1});
}

void gw_words_add_program(kp_buffer *words, const char *folder, const json_t *argv,
                          const json_t *env)
{
    gw_words_add(words, folder);
    kp_buffer_format(words, "%zu", json_array_size(argv));
    gw_words_add(words, "");
    for (size_t i = 0; i < json_array_size(argv); i++)
        gw_words_add(words, json_string_value(json_array_get(argv, i)));
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)env, name, value) {
        kp_buffer_format(words, "%s=", name);
        gw_words_add(words, json_is_string(value) ? json_string_value(value) : "");
    }
}

json_t *gw_kernel_variables(const gw_kernel *kernel)
{
    json_t *variables = gw_must(json_copy(json_object_get(kernel->imprint, "env")));
    json_object_del(variables, "CELLGATE_PRELOAD");
    return variables;
}

sb_channel *gw_kernel_run(gw_kernel *kernel, const char *folder, const char *const *argv,
                          const json_t *env, bool with_stdin, const sb_channel_handlers *handlers,
                          void *context)
{
    json_auto_t *arguments = json_array();
    for (; *argv; argv++)
        json_array_append_new(arguments, gw_must(json_string_nocheck(*argv)));
    json_auto_t *variables = gw_kernel_variables(kernel);
    json_object_update(variables, (json_t *)env);
    kp_buffer_auto words = {.limit = SB_MAX_ARGUMENT_BYTES};
    gw_words_add(&words, with_stdin ? "stdin" : "");
    gw_words_add_program(&words, folder, arguments, variables);
    if (words.status != KP_OK || !gw_kernel_is_alive(kernel))
        return NULL;
    return sb_channel_open(kernel->link, SB_SERVICE_COMMAND, words.data, words.size, handlers,
                           context);
}
