/* Help, such as that of `len?`, which a kernel sends in its reply for a frontend's pager. */
#pragma once

#include "kernelproto/message.h"

/* A new display_data message with the text of an execute_reply's pages. NULL if it has none, or
 * for any other message. */
kp_message *gw_pager_display(const kp_message *reply);
