#include "tests/unit/gateway/storage.h"

#include <sys/wait.h>

#include "gateway/net/websocket/receipt.h"

#define MESSAGE_BYTES 100
#define BATCH 7

static void write_for_ever(int fd)
{
    static char bytes[BATCH * MESSAGE_BYTES];
    gw_receipt *receipt = gw_receipt_new("receipt", 0);
    for (uint64_t number = 0, position = 0;;) {
        for (int i = 0; i < BATCH; i++, number++)
            gw_receipt_expect(receipt, number + 1, (number + 1) * MESSAGE_BYTES);
        /* In pieces, so that a write may end in the middle of a message. */
        for (size_t left = sizeof bytes; left > 0;) {
            struct iovec part = {bytes, left < 250 ? left : 250};
            struct msghdr parts = {.msg_iov = &part, .msg_iovlen = 1};
            ssize_t sent = gw_receipt_send(receipt, fd, &parts, position);
            if (sent < 0)
                _exit(1);
            left -= (size_t)sent;
            position += (size_t)sent;
        }
    }
}

static void it_is_exact_whenever_the_writer_is_killed(void **state)
{
    (void)state;
    for (size_t round = 1; round <= 300; round++) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        pid_t writer = fork();
        if (writer == 0)
            write_for_ever(ends[0]);
        close(ends[0]);
        char bytes[97];
        size_t got = 0;
        for (ssize_t size; (size = read(ends[1], bytes, sizeof bytes)) > 0; got += (size_t)size)
            if (got >= round * sizeof bytes)
                kill(writer, SIGKILL);
        close(ends[1]);
        assert_int_equal(waitpid(writer, NULL, 0), writer);
        assert_int_equal(gw_receipt_read("receipt"), got / MESSAGE_BYTES);
    }
}

static void the_end_of_a_socket_can_take_messages_back(void **state)
{
    (void)state;
    assert_int_equal(gw_receipt_read("receipt"), 0);
    gw_receipt *receipt = gw_receipt_new("receipt", 9);
    gw_receipt_expect(receipt, 10, 0);
    gw_receipt_reset(receipt, 4);
    assert_int_equal(gw_receipt_read("receipt"), 4);
    gw_receipt_destroy(&receipt);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(it_is_exact_whenever_the_writer_is_killed),
        TEST(the_end_of_a_socket_can_take_messages_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
