#include "tests/unit/kernelproto/samples.h"

size_t draw(size_t bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % bound;
}

void add_repeated(kp_buffer *out, const char *text, size_t times)
{
    while (times--)
        kp_buffer_add_text(out, text);
}

void add_random_bytes(kp_buffer *out, size_t size)
{
    while (size--)
        kp_buffer_add(out, (kp_span){&(char){(char)draw(256)}, 1});
}

void add_random_text(kp_buffer *out, size_t characters)
{
    static const char *const alphabet[] = {"a",  "b", " ",    "\"",   "\\", "/", "\n", "\r",
                                           "\t", "{", "\x01", "\x7F", "]",  "é", "€",  "😀"};
    while (characters--)
        kp_buffer_add_text(out, alphabet[draw(COUNT(alphabet))]);
}

static void add_random_string(kp_buffer *out)
{
    kp_buffer_auto text = {0};
    add_random_text(&text, draw(40));
    kp_json_write_string(out, kp_buffer_span(&text));
}

static void add_space(kp_buffer *out)
{
    static const char *const spaces[] = {"", "", " ", "\n", "\r\n\t"};
    kp_buffer_add_text(out, spaces[draw(COUNT(spaces))]);
}

static void add_container(kp_buffer *out, bool object, unsigned depth)
{
    kp_buffer_add_text(out, object ? "{" : "[");
    for (size_t left = draw(5); left--;) {
        add_space(out);
        if (object) {
            add_random_string(out);
            add_space(out);
            kp_buffer_add_text(out, ":");
            add_space(out);
        }
        add_random_json(out, depth);
        add_space(out);
        kp_buffer_add_text(out, left ? "," : "");
    }
    kp_buffer_add_text(out, object ? "}" : "]");
}

void add_random_json(kp_buffer *out, unsigned depth)
{
    static const char *const words[] = {"null", "true", "false", "0", "-12", "0.10", "1E+3"};
    size_t kind = draw(depth ? 5 : 2);
    if (kind == 0)
        kp_buffer_add_text(out, words[draw(COUNT(words))]);
    else if (kind == 1)
        add_random_string(out);
    else
        add_container(out, kind > 2, depth - 1);
}

kp_span exact_copy(kp_span bytes)
{
    static char *copy;
    free(copy);
    copy = malloc(bytes.size);
    return (kp_span){memcpy(copy, bytes.data, bytes.size), bytes.size};
}

kp_message *make_message(kp_channel channel, const char *type, const char *content)
{
    kp_message *message = NULL;
    kp_draft draft = {
        .channel = channel, .type = type, .session = "s", .content = kp_span_of(content)};
    assert_int_equal(kp_message_compose(&draft, &message), KP_OK);
    return message;
}

kp_message *make_random_message(void)
{
    kp_buffer_auto header = {0}, metadata = {0}, content = {0}, bytes = {0};
    kp_buffer_format(&header, "{\"msg_id\":\"%zu\",\"msg_type\":\"t\",\"session\":", draw(1 << 30));
    add_random_string(&header);
    kp_buffer_add_text(&header, "}");
    add_container(&metadata, true, 1);
    add_container(&content, true, 3);
    add_random_bytes(&bytes, 600);
    kp_span buffers[3];
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = kp_span_slice(kp_buffer_span(&bytes), draw(200), draw(600));
    kp_parts parts = {.header = kp_buffer_span(&header),
                      .parent = draw(2) ? KP_SPAN(HEADER) : KP_SPAN("{}"),
                      .metadata = kp_buffer_span(&metadata),
                      .content = kp_buffer_span(&content),
                      .buffers = buffers,
                      .buffer_count = draw(COUNT(buffers) + 1)};
    kp_message *message = NULL;
    assert_int_equal(kp_message_new((kp_channel)draw(KP_HEARTBEAT), &parts, &message), KP_OK);
    assert_span_equal(message->parts.content, parts.content);
    return message;
}

void assert_same_message(const kp_message *left, const kp_message *right)
{
    assert_int_equal(left->channel, right->channel);
    assert_span_equal(left->parts.header, right->parts.header);
    assert_span_equal(left->parts.parent, right->parts.parent);
    assert_span_equal(left->parts.metadata, right->parts.metadata);
    assert_span_equal(left->parts.content, right->parts.content);
    assert_int_equal(left->parts.buffer_count, right->parts.buffer_count);
    for (size_t i = 0; i < left->parts.buffer_count; i++)
        assert_span_equal(left->parts.buffers[i], right->parts.buffers[i]);
}
