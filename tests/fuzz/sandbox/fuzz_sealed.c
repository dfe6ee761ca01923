/* Nothing that comes from a caller without the key is passed on. */
#include <assert.h>
#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sandbox/pod/sealed.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int wire[2], plain[2];
    if (size > 65536 || sodium_init() < 0)
        return 0;
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, wire) == 0);
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, plain) == 0);
    assert(write(wire[0], data, size) == (ssize_t)size);
    shutdown(wire[0], SHUT_WR);
    sb_sealed_auto pod = {.fd = wire[1], .deadline_ms = INT64_MAX};
    if (sb_sealed_answer(&pod, &(sb_lock){.secret = {1}, .gateway = {9}}) == 0)
        assert(sb_sealed_relay(&pod, plain[0], plain[0]) < 0);
    assert(read(plain[1], &(char){0}, 1) < 0);
    close(wire[0]);
    close(plain[0]);
    close(plain[1]);
    return 0;
}
