/* What the files of the adapter share. */
#pragma once

#include "gateway/output/adapter.h"
#include "gateway/output/edit.h"

#define GW_ADAPTER_CAUSE                                                                           \
    "Jupyter Server takes no message above 10 MiB from a gateway. The cellgate kernelspec has no " \
    "such limit."

/* adapter.c: sends a new iopub message with the same parent as `cause`. */
bool gw_sink_publish(const gw_sink *sink, const kp_message *cause, const char *type,
                     const kp_buffer *content);
/* Sends a line on the stderr of that parent's cell. */
bool gw_sink_note(const gw_sink *sink, const kp_message *cause, const char *line);

/* media.c: turns the state of an Image, Audio or Video widget into that of an HTML widget. `data`
 * is a comm message's. Returns whether it delivered one of the message's buffers. */
bool gw_media_convert(gw_adapter *adapter, const kp_message *message, kp_span data,
                      gw_members *state);
void gw_media_forget(gw_adapter *adapter, const kp_message *comm_close);

/* oversize.c: for a message without buffers that is above GW_ADAPTER_MAX_BYTES. */
bool gw_oversize_send(const kp_message *message, const gw_sink *sink);
