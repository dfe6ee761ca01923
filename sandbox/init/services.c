#include "sandbox/init/services.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/init/process.h"

init_channel *init_services_allot(init_state *state)
{
    for (size_t i = 0; i < state->channel_count; i++)
        if (!state->channels[i].used)
            return &state->channels[i];
    return state->channel_count < SB_MAX_CHANNELS ? &state->channels[state->channel_count++] : NULL;
}

static void unquiesce(init_state *state)
{
    if (state->quiesced)
        init_process_continue();
    state->quiesced = false;
}

static void greet(init_state *state, const char *nonce)
{
    for (size_t i = 0; i < state->channel_count; i++)
        if (state->channels[i].used)
            init_channel_detach(&state->channels[i]);
    for (size_t i = 0; i < SB_NONCE_BYTES; i++)
        snprintf(state->nonce + 2 * i, 3, "%02x", (unsigned char)nonce[i]);
    state->argument_bytes = 0;
    state->wire.out_size = 0;
    state->greeted = true;
    state->exit_reported = false;
    init_wire_send(&state->wire, (sb_frame){SB_FRAME_WELCOME, 0, SB_NONCE_BYTES, SB_STREAM_VERSION},
                   nonce);
    unquiesce(state);
}

static int write_connection_file(const char *text)
{
    if (mkdir(SB_GUEST_RUNTIME, 0700) < 0 && errno != EEXIST)
        return -errno;
    int fd = open(SB_GUEST_CONNECTION_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int result = dprintf(fd, "%s", text) < 0 ? -errno : 0;
    close(fd);
    return result;
}

static int start_kernel(init_state *state, char **words, size_t count)
{
    if (state->kernel || count == 0)
        return -EINVAL;
    int output[2];
    int result = write_connection_file(words[0]);
    if (result < 0 || pipe2(output, O_CLOEXEC) < 0)
        return result < 0 ? result : -errno;
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t pid = null < 0
                    ? -errno
                    : init_process_start(words + 1, count - 1, (int[]){null, output[1], output[1]});
    if (null >= 0)
        close(null);
    close(output[1]);
    (void)fcntl(output[0], F_SETFL, O_NONBLOCK); /* Cannot fail on a fresh pipe. */
    state->kernel_output = output[0];
    state->kernel = pid < 0 ? 0 : pid;
    return pid < 0 ? pid : 0;
}

/* Children inherit the limit, so the init and the kernel are all that need it. */
static int limit_processes(const init_state *state, const char *text)
{
    rlim_t most = strtoul(text, NULL, 10);
    const struct rlimit limit = {most, most};
    if (setrlimit(RLIMIT_NPROC, &limit) < 0)
        return -errno;
    return state->kernel && prlimit(state->kernel, RLIMIT_NPROC, &limit, NULL) < 0 ? -errno : 0;
}

static init_channel *find_detached(init_state *state, const char *address)
{
    for (size_t i = 0; i < state->channel_count; i++)
        if (state->channels[i].detached && !strcmp(state->channels[i].address, address))
            return &state->channels[i];
    return NULL;
}

static int resume(init_state *state, char **words, size_t count, char *text)
{
    enum { ADDRESS, ID, FORWARDED, WORDS, MOST = 8 };
    init_channel *channels[MOST];
    size_t total = count / WORDS;
    if (count % WORDS != 1 || total > MOST)
        return -EINVAL;
    for (size_t i = 0; i < total; i++) {
        char **own = words + 1 + i * WORDS;
        channels[i] = find_detached(state, own[ADDRESS]);
        if (!channels[i] || strcmp(channels[i]->nonce, words[0]) != 0 ||
            !init_channel_can_resume(channels[i], strtoull(own[FORWARDED], NULL, 10)))
            return -ENOTCONN;
    }
    for (size_t i = 0; i < total; i++) {
        char **own = words + 1 + i * WORDS;
        init_channel_resume(channels[i], &state->wire, (uint32_t)strtoul(own[ID], NULL, 10),
                            strtoull(own[FORWARDED], NULL, 10));
        text += snprintf(text, PATH_MAX / MOST, "%llu ", (unsigned long long)channels[i]->received);
    }
    return 0;
}

static int call(init_state *state, sb_service service, char **words, size_t count, char *text)
{
    unsigned long long ticks;
    int result;
    switch (service) {
    case SB_SERVICE_KERNEL:
        return start_kernel(state, words, count);
    case SB_SERVICE_INTERRUPT:
        return state->kernel && kill(-state->kernel, SIGINT) == 0 ? 0 : -ESRCH;
    case SB_SERVICE_LIMIT:
        return count == 1 ? limit_processes(state, words[0]) : -EINVAL;
    case SB_SERVICE_QUIESCE:
        result = init_process_quiesce(text, PATH_MAX);
        state->quiesced = result == 0;
        return result;
    case SB_SERVICE_CONTINUE:
        unquiesce(state);
        return 0;
    case SB_SERVICE_CENSUS:
        result = init_process_census(state->kernel, &ticks);
        snprintf(text, PATH_MAX, "%llu", ticks);
        return result;
    case SB_SERVICE_RESUME:
        return resume(state, words, count, text);
    default:
        return -ENOSYS;
    }
}

static int open_channel(init_state *state, sb_frame frame, char **words, size_t count)
{
    init_channel *channel = init_services_allot(state);
    if (!channel)
        return -EMFILE;
    init_channel_begin(channel, frame.channel, frame.detail, -1);
    int result = 0;
    if (frame.detail == SB_SERVICE_COMMAND) {
        result = init_channel_start_command(channel, words, count);
    } else if (count == 1 && strlen(words[0]) < sizeof channel->address) {
        init_channel *earlier = find_detached(state, words[0]);
        if (earlier)
            init_channel_drop(earlier);
        memcpy(channel->nonce, state->nonce, sizeof channel->nonce);
        memcpy(channel->address, words[0], strlen(words[0]));
        channel->connecting = true;
        init_channel_try_connect(channel, &state->wire);
    } else {
        result = -EINVAL;
    }
    if (result < 0)
        init_channel_drop(channel);
    return result;
}

static void gather_arguments(init_state *state, sb_frame frame, const char *payload)
{
    size_t total = state->argument_bytes + frame.size;
    char *grown = total <= SB_MAX_ARGUMENT_BYTES ? realloc(state->arguments, total + 1) : NULL;
    if (!grown)
        _exit(1); /* Half a command must never run. */
    memcpy(grown + state->argument_bytes, payload, frame.size);
    state->arguments = grown;
    state->argument_bytes = total;
}

static void open_service(init_state *state, sb_frame frame)
{
    size_t count = 0;
    for (size_t i = 0; i < state->argument_bytes; i++)
        count += state->arguments[i] == 0;
    char **words = calloc(count + 1, sizeof *words);
    char text[PATH_MAX] = "";
    bool lasting = frame.detail == SB_SERVICE_CONNECT || frame.detail == SB_SERVICE_COMMAND;
    int result = -ENOMEM;
    if (words) {
        char *word = state->arguments;
        for (size_t i = 0; i < count; i++, word += strlen(word) + 1)
            words[i] = word;
        result = lasting ? open_channel(state, frame, words, count)
                         : call(state, frame.detail, words, count, text);
    }
    if (!lasting || result < 0)
        init_wire_answer(&state->wire, SB_FRAME_CLOSE, frame.channel, result, text, strlen(text));
    free((void *)words);
    state->argument_bytes = 0;
}

static void handle_channel(init_state *state, init_channel *channel, sb_frame frame,
                           const char *payload)
{
    uint32_t credit;
    uint64_t count;
    if (frame.type == SB_FRAME_DATA || frame.type == SB_FRAME_END) {
        channel->input_ended = frame.type == SB_FRAME_END;
        init_channel_write(channel, &state->wire, payload, frame.size);
    } else if (frame.type == SB_FRAME_CREDIT && frame.size == sizeof credit) {
        memcpy(&credit, payload, sizeof credit);
        channel->credit += credit;
    } else if (frame.type == SB_FRAME_ACK && frame.size == sizeof count) {
        memcpy(&count, payload, sizeof count);
        init_retained_forget(&channel->retained, count);
    } else if (frame.type == SB_FRAME_SIGNAL && channel->pid > 0) {
        if (kill(-channel->pid, frame.detail) < 0 && !channel->exited)
            (void)kill(channel->pid, frame.detail); /* It has no group yet. */
    } else if (frame.type == SB_FRAME_CLOSE) {
        init_channel_drop(channel);
    }
}

void init_services_handle(init_state *state, sb_frame frame, const char *payload)
{
    if (frame.type == SB_FRAME_HELLO && frame.size == SB_NONCE_BYTES) {
        greet(state, payload);
    } else if (frame.type == SB_FRAME_ARGUMENTS || frame.type == SB_FRAME_OPEN) {
        gather_arguments(state, frame, payload);
        if (frame.type == SB_FRAME_OPEN)
            open_service(state, frame);
    } else {
        for (size_t i = 0; frame.channel && i < state->channel_count; i++)
            if (state->channels[i].id == frame.channel)
                handle_channel(state, &state->channels[i], frame, payload);
    }
}
