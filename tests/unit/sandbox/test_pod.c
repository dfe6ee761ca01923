/* The sealed connection, and the files of a pod over it. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "sandbox/pod/remote_files.h"
#include "sandbox/pod/tcp.h"

static const unsigned char master[SB_SEALED_KEY_BYTES] = "a master key";

typedef struct {
    sb_sealed gateway, pod;
    sb_lock lock;
    int root;
} pair;

static sb_key key_of(const char *name)
{
    sb_key key;
    sb_key_derive(master, name, &key);
    return key;
}

static void *answer(void *context)
{
    pair *both = context;
    return sb_sealed_answer(&both->pod, &both->lock) == 0 ? both : NULL;
}

static pair connect_with(sb_key key)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    int64_t deadline_ms = sb_now_ms() + 60000;
    pair both = {.gateway = {.fd = ends[0], .deadline_ms = deadline_ms},
                 .pod = {.fd = ends[1], .deadline_ms = deadline_ms},
                 .lock = key_of("pod").lock};
    pthread_t thread;
    void *answered;
    pthread_create(&thread, NULL, answer, &both);
    assert_int_equal(sb_sealed_call(&both.gateway, &key), 0);
    pthread_join(thread, &answered);
    assert_non_null(answered);
    return both;
}

static void hang_up(pair *both)
{
    sb_sealed_close(&both->gateway);
    sb_sealed_close(&both->pod);
}

static void expect_exchange(sb_key key, int result)
{
    pair both = connect_with(key);
    char got[6] = "";
    assert_int_equal(sb_sealed_send(&both.gateway, "there", 6), 0);
    assert_int_equal(sb_sealed_receive(&both.pod, got, 6), result);
    assert_string_equal(got, result ? "" : "there");
    assert_int_equal(sb_sealed_send(&both.pod, "back", 5), 0);
    assert_int_equal(sb_sealed_receive(&both.gateway, got, 5), result);
    hang_up(&both);
}

static void only_the_key_of_a_lock_opens_it(void **state)
{
    (void)state;
    expect_exchange(key_of("pod"), 0);
    expect_exchange(key_of("another pod"), -EBADMSG);
    sb_key partial = key_of("another pod");
    partial.lock = key_of("pod").lock;
    expect_exchange(partial, -EBADMSG);
    partial = key_of("pod");
    partial.lock.secret[0] ^= 1;
    expect_exchange(partial, -EBADMSG);
}

static void a_record_is_secret_and_good_only_once_and_unchanged(void **state)
{
    (void)state;
    char record[2 + 6 + 16], got[6];
    for (size_t changed = 0; changed <= sizeof record; changed++) {
        pair both = connect_with(key_of("pod"));
        assert_int_equal(sb_sealed_send(&both.gateway, "secret", 6), 0);
        assert_int_equal(read(both.pod.fd, record, sizeof record), sizeof record);
        assert_null(memmem(record, sizeof record, "secret", 6));
        if (changed < sizeof record) {
            record[changed] ^= 1;
        } else {
            assert_int_equal(write(both.gateway.fd, record, sizeof record), sizeof record);
            assert_int_equal(sb_sealed_receive(&both.pod, got, 6), 0);
        }
        assert_int_equal(write(both.gateway.fd, record, sizeof record), sizeof record);
        assert_int_equal(sb_sealed_receive(&both.pod, got, 6), -EBADMSG);
        hang_up(&both);
    }
}

static void *serve_files(void *context)
{
    pair *both = context;
    sb_remote_files_serve(&both->pod, both->root);
    return NULL;
}

#define PERFORM(...)                                                                               \
    sb_remote_files_perform(&both.gateway, &(sb_files_call){.operation = __VA_ARGS__})

static void a_file_of_several_blocks_comes_back_whole(void **state)
{
    (void)state;
    enum { SIZE = (2 << 20) + 7 };
    static char sent[SIZE], got[SIZE + 100];
    randombytes_buf(sent, SIZE);
    char folder[] = "/tmp/cellgate-pod-XXXXXX";
    pair both = connect_with(key_of("pod"));
    both.root = open(mkdtemp(folder), O_RDONLY | O_DIRECTORY);
    pthread_t thread;
    pthread_create(&thread, NULL, serve_files, &both);
    sb_file file;
    sb_listing listing;
    assert_int_equal(PERFORM(SB_FILES_STAT, "../x", .file = &file), -EXDEV);
    assert_int_equal(PERFORM(SB_FILES_CREATE, "a/b", .number = SIZE), 0);
    assert_int_equal(PERFORM(SB_FILES_WRITE, .data = sent, .size = SIZE), 0);
    assert_int_equal(PERFORM(SB_FILES_COMMIT, "a/b", .file = &file), 0);
    assert_int_equal(file.size, SIZE);
    sb_file_release(&file);
    assert_int_equal(PERFORM(SB_FILES_OPEN, "a/b", .file = &file), 0);
    sb_file_release(&file);
    assert_int_equal(PERFORM(SB_FILES_READ, .number = 3, .data = got, .size = sizeof got),
                     SIZE - 3);
    assert_memory_equal(got, sent + 3, SIZE - 3);
    assert_int_equal(PERFORM(SB_FILES_LIST, "a", .number = 5, .listing = &listing), 0);
    assert_int_equal(listing.count, 1);
    assert_string_equal(listing.files[0].name, "b");
    sb_listing_release(&listing);
    assert_int_equal(PERFORM(SB_FILES_REMOVE, "a", .number = 1), 0);
    sb_sealed_close(&both.gateway);
    pthread_join(thread, NULL);
    hang_up(&both);
    close(both.root);
    assert_int_equal(rmdir(folder), 0);
}

/* The answer is sent beforehand. `names` ends with NULL. */
static ssize_t list_answered_with(const char *const *names)
{
    char entries[256] = "";
    uint32_t reply[3] = {0};
    for (; *names; names++) {
        entries[reply[2] + 28] = (char)strlen(*names);
        memcpy(entries + reply[2] + 32, *names, strlen(*names));
        reply[2] += 32 + (uint32_t)strlen(*names);
    }
    pair both = connect_with(key_of("pod"));
    assert_int_equal(sb_sealed_send(&both.pod, reply, sizeof reply), 0);
    assert_int_equal(sb_sealed_send(&both.pod, entries, reply[2]), 0);
    sb_listing listing = {0};
    ssize_t result = PERFORM(SB_FILES_LIST, "", .number = 2, .listing = &listing);
    sb_listing_release(&listing);
    hang_up(&both);
    return result;
}

static void a_listing_that_no_folder_could_give_is_refused(void **state)
{
    (void)state;
    static const char *const unsound[][4] = {{".."},     {"."},      {""},           {"a/b"},
                                             {"b", "a"}, {"a", "a"}, {"a", "b", "c"}};
    assert_int_equal(list_answered_with((const char *[]){"a", "b", NULL}), 0);
    for (size_t i = 0; i < sizeof unsound / sizeof *unsound; i++)
        assert_int_equal(list_answered_with(unsound[i]), -ENOTCONN);
}

static void more_data_than_was_asked_for_is_refused(void **state)
{
    (void)state;
    char got[4];
    for (uint32_t size = 4; size <= 5; size++) {
        pair both = connect_with(key_of("pod"));
        assert_int_equal(sb_sealed_send(&both.pod, (uint32_t[]){0, 0, size}, 12), 0);
        assert_int_equal(sb_sealed_send(&both.pod, "12345", size), 0);
        assert_int_equal(PERFORM(SB_FILES_READ, .data = got, .size = 4), size == 4 ? 4 : -ENOTCONN);
        hang_up(&both);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_key_of_a_lock_opens_it),
        cmocka_unit_test(a_record_is_secret_and_good_only_once_and_unchanged),
        cmocka_unit_test(a_file_of_several_blocks_comes_back_whole),
        cmocka_unit_test(a_listing_that_no_folder_could_give_is_refused),
        cmocka_unit_test(more_data_than_was_asked_for_is_refused),
    };
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
