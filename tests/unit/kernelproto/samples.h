/* What the tests of the protocol library share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define HEADER "{\"msg_id\":\"1\",\"msg_type\":\"t\"}"

#define assert_span_equal(left, right)                                                             \
    do {                                                                                           \
        kp_span left_ = (left), right_ = (right);                                                  \
        assert_int_equal(left_.size, right_.size);                                                 \
        assert_memory_equal(left_.data, right_.data, left_.size);                                  \
    } while (0)
#define assert_holds(buffer, text) assert_string_equal(kp_buffer_span(buffer).data, text)

/* A number below `bound`, from a sequence that is the same in every run. */
size_t draw(size_t bound);
void add_repeated(kp_buffer *out, const char *text, size_t times);
void add_random_bytes(kp_buffer *out, size_t size);
/* Valid UTF-8, rich in what JSON must escape. */
void add_random_text(kp_buffer *out, size_t characters);
/* Strict JSON, with whitespace between its tokens. */
void add_random_json(kp_buffer *out, unsigned depth);
/* Has no spare room behind it, so that ASan sees a read past the end. Lasts until the next call. */
kp_span exact_copy(kp_span bytes);

kp_message *make_message(kp_channel channel, const char *type, const char *content);
kp_message *make_random_message(void);
void assert_same_message(const kp_message *left, const kp_message *right);
