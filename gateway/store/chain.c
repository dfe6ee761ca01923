#include "gateway/store/chain.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernelproto/message.h"
#include "kernelproto/rawjson.h"

#define HEX_DIGITS "0123456789abcdef"
#define MAX_SEQ_DIGITS 16
#define PREV_KEY ",\"prev\":\""
#define HASH_KEY ",\"hash\":\""
#define KEY_BYTES (sizeof HASH_KEY - 1)
#define MEMBER_BYTES (KEY_BYTES + GW_CHAIN_HASH_DIGITS + 1)

gw_chain gw_chain_origin(void)
{
    gw_chain origin = {0};
    memset(origin.hash, '0', GW_CHAIN_HASH_DIGITS);
    return origin;
}

void gw_chain_format(const gw_chain *record, char out[GW_CHAIN_TEXT_SIZE])
{
    snprintf(out, GW_CHAIN_TEXT_SIZE, "%" PRId64 ":%s", record->seq, record->hash);
}

bool gw_chain_parse(const char *text, gw_chain *out)
{
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > MAX_SEQ_DIGITS || text[digits] != ':')
        return false;
    const char *hash = text + digits + 1;
    if (strspn(hash, HEX_DIGITS) != GW_CHAIN_HASH_DIGITS || hash[GW_CHAIN_HASH_DIGITS])
        return false;
    out->seq = strtoll(text, NULL, 10);
    memcpy(out->hash, hash, sizeof out->hash);
    return true;
}

static void digest(kp_span bytes, char out[GW_CHAIN_HASH_DIGITS + 1])
{
    unsigned char hash[GW_CHAIN_HASH_DIGITS / 2];
    crypto_generichash_blake2b(hash, sizeof hash, (const unsigned char *)bytes.data, bytes.size,
                               NULL, 0);
    sodium_bin2hex(out, GW_CHAIN_HASH_DIGITS + 1, hash, sizeof hash);
}

void gw_chain_begin(const gw_chain *head, int64_t unix_us, kp_buffer *line)
{
    char date[KP_DATE_SIZE];
    kp_date_format(unix_us, date);
    kp_buffer_format(line, "{\"v\":%d,\"seq\":%" PRId64 ",\"time\":\"%s\"", GW_CHAIN_VERSION,
                     head->seq + 1, date);
}

gw_chain gw_chain_seal(const gw_chain *head, kp_buffer *line)
{
    gw_chain next = {.seq = head->seq + 1};
    kp_buffer_format(line, PREV_KEY "%s\"", head->hash);
    digest(kp_buffer_span(line), next.hash);
    kp_buffer_format(line, HASH_KEY "%s\"}\n", next.hash);
    return next;
}

static bool read_digits(const char *member, const char *key, kp_span *out)
{
    *out = (kp_span){member + KEY_BYTES, GW_CHAIN_HASH_DIGITS};
    for (size_t i = 0; i < out->size; i++)
        if (!out->data[i] || !strchr(HEX_DIGITS, out->data[i]))
            return false;
    return !memcmp(member, key, KEY_BYTES) && member[MEMBER_BYTES - 1] == '"';
}

bool gw_chain_read(kp_span line, gw_chain_record *out)
{
    static const char *const names[] = {"v", "seq", "time", "event", "tenant", "session"};
    kp_span name, values[sizeof names / sizeof *names], hash;
    size_t cursor = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!kp_json_next(line, &cursor, &name, &values[i]) || !kp_json_is(name, names[i]))
            return false;
    gw_chain_record record = {.time = kp_json_inside(values[2]),
                              .event = kp_json_inside(values[3]),
                              .tenant = kp_json_inside(values[4]),
                              .session = kp_json_inside(values[5])};
    if (line.size <= 2 * MEMBER_BYTES || line.data[line.size - 1] != '}')
        return false;
    const char *last = line.data + line.size - 1 - MEMBER_BYTES;
    if (!kp_json_read_integer(values[0], &record.version) ||
        !kp_json_read_integer(values[1], &record.self.seq) || record.self.seq < 1 ||
        record.self.seq > GW_CHAIN_MAX_SEQ || !read_digits(last, HASH_KEY, &hash) ||
        !read_digits(last - MEMBER_BYTES, PREV_KEY, &record.prev))
        return false;
    memcpy(record.self.hash, hash.data, hash.size);
    *out = record;
    return true;
}

bool gw_chain_is_intact(kp_span line)
{
    char hash[GW_CHAIN_HASH_DIGITS + 1];
    size_t covered = line.size - 1 - MEMBER_BYTES;
    digest((kp_span){line.data, covered}, hash);
    return !memcmp(hash, line.data + covered + KEY_BYTES, GW_CHAIN_HASH_DIGITS);
}
