/* Takes the input as a line of the audit log, as a noted head, and as a cell's code. */
#include <assert.h>
#include <string.h>

#include "gateway/store/chain.h"
#include "kernelproto/rawjson.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    kp_span input = {(const char *)data, size};
    gw_chain_record record;
    if (gw_chain_read(input, &record))
        (void)gw_chain_is_intact(input);

    kp_buffer_auto text = {0}, line = {0};
    kp_buffer_add(&text, input);
    gw_chain head = gw_chain_origin();
    if (gw_chain_parse(kp_buffer_span(&text).data, &head) && head.seq >= GW_CHAIN_MAX_SEQ)
        return 0;
    gw_chain_begin(&head, 0, &line);
    kp_buffer_add_text(&line, ",\"event\":\"execute\",\"tenant\":\"a\",\"session\":null,\"code\":");
    kp_json_write_string(&line, input);
    gw_chain next = gw_chain_seal(&head, &line);
    kp_span sealed = {line.data, line.size - 1};
    assert(!memchr(sealed.data, '\n', sealed.size));
    assert(gw_chain_read(sealed, &record) && gw_chain_is_intact(sealed));
    assert(record.self.seq == next.seq && kp_span_is(record.prev, head.hash));
    return 0;
}
