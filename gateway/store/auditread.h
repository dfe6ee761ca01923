/* Reads the audit log's files. It waits for the disk, shares nothing with the writer, and may run
 * on any thread while records are written. */
#pragma once

#include "gateway/base/error.h"
#include "gateway/store/chain.h"

/* A page ends after the record that passes the first, and a search after reading the second. */
#define GW_AUDIT_PAGE_BYTES ((size_t)8 << 20)
#define GW_AUDIT_SEARCH_BYTES ((int64_t)512 << 20)

typedef struct {
    int64_t after, through; /* The numbers above the one, up to the other. */
    int64_t limit;
    /* Each of the rest may be NULL or zero. */
    const char *owner; /* Who is reading, unless that is the administrator. */
    const char *tenant;
    const char *session; /* An id, or its start. "" matches the records that have no session. */
    const char *event;   /* "egress" matches "egress.allow" too. */
    int64_t since_unix_us, until_unix_us;
} gw_audit_query;

/* Appends a JSON array of the matching records as they are stored, oldest first. Lines that are not
 * records are left out. `next` gets the `after` of the next page, or zero if there is none. */
bool gw_audit_search(const char *folder, const gw_audit_query *query, kp_buffer *out, int64_t *next,
                     gw_error *error);

typedef struct {
    int64_t records, first_seq;
    gw_chain head;     /* The last record that was good. */
    char problem[256]; /* The first that was found, or "". */
} gw_audit_verdict;

/* Checks every hash and link, that retention accounts for what is missing at the start, and that
 * each of the `known` records is there unchanged, unless it was pruned. Only that shows a log whose
 * end was cut off or written anew. False if the files could not be read. */
bool gw_audit_verify(const char *folder, const gw_chain *known, size_t known_count,
                     gw_audit_verdict *out, gw_error *error);
/* Appends the object that GET /v1/audit/verify answers. */
void gw_audit_write_verdict(const gw_audit_verdict *verdict, kp_buffer *out);
