/* The input() prompt that a client has yet to answer. It holds up the whole session. */
#pragma once

#include "kernelproto/message.h"

/* Give it every message to and from the client. `*prompt_p` holds the open prompt, or is NULL. */
void gw_prompt_track(kp_message **prompt_p, kp_message *message);
/* Consumes the prompt, and gives the reply that means end of input. NULL if none was open. */
kp_message *gw_prompt_end_input(kp_message **prompt_p);
