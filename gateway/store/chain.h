/* The stored form of an audit record: one line of JSON that begins with v, seq, time, event, tenant
 * and session, and ends with prev and hash. The hash is BLAKE2b-256 of the bytes before ,"hash". */
#pragma once

#include <stdint.h>

#include "kernelproto/buffer.h"

#define GW_CHAIN_VERSION 1
#define GW_CHAIN_HASH_DIGITS 64
#define GW_CHAIN_MAX_SEQ ((int64_t)1 << 53)
/* Written before retention deletes a file. Its details say up to which record, as `through`. */
#define GW_CHAIN_PRUNE_EVENT "audit.prune"

/* A record, as its successor refers to it. */
typedef struct {
    int64_t seq;
    char hash[GW_CHAIN_HASH_DIGITS + 1];
} gw_chain;

/* What comes before the first record. */
gw_chain gw_chain_origin(void);

/* As SEQ:HASH, for people to note. */
#define GW_CHAIN_TEXT_SIZE (GW_CHAIN_HASH_DIGITS + 24)
void gw_chain_format(const gw_chain *record, char out[GW_CHAIN_TEXT_SIZE]);
bool gw_chain_parse(const char *text, gw_chain *out);

/* Writes the start of the record after `head`, up to its time, into an empty buffer. The caller
 * adds the other members, each after a comma, and seals it, which also ends the line. */
void gw_chain_begin(const gw_chain *head, int64_t unix_us, kp_buffer *line);
gw_chain gw_chain_seal(const gw_chain *head, kp_buffer *line);

typedef struct {
    int64_t version;
    gw_chain self;
    kp_span time, event, tenant, session, prev; /* Without their quotes. */
} gw_chain_record;

/* Takes a line without its end, and looks only at the members named above. */
bool gw_chain_read(kp_span line, gw_chain_record *out);
/* Whether a line that gw_chain_read took has the hash that it states. */
bool gw_chain_is_intact(kp_span line);
