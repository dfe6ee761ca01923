#include "gateway/net/frontend/prompt.h"

#include <string.h>

#include "gateway/base/clock.h"

void gw_prompt_track(kp_message **prompt_p, kp_message *message)
{
    bool ends_its_cell = *prompt_p && message->channel == KP_SHELL &&
                         !strcmp(message->parent.id, (*prompt_p)->parent.id);
    if (message->channel == KP_STDIN || ends_its_cell)
        kp_message_release(prompt_p);
    if (message->channel == KP_STDIN && kp_message_is(message, "input_request"))
        *prompt_p = kp_message_hold(message);
}

kp_message *gw_prompt_end_input(kp_message **prompt_p)
{
    if (!*prompt_p)
        return NULL;
    const kp_draft draft = {.channel = KP_STDIN,
                            .type = "input_reply",
                            .session = (*prompt_p)->parent.session,
                            .unix_us = gw_unix_us(),
                            .parent = (*prompt_p)->parts.header,
                            .content = KP_SPAN("{\"status\":\"ok\",\"value\":\"\\u0004\"}")};
    kp_message *reply = NULL;
    (void)kp_message_compose(&draft, &reply); /* Without memory, the prompt stays open. */
    kp_message_release(prompt_p);
    return reply;
}
