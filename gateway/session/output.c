#include "gateway/session/internal.h"

/* A session outlives the removal of its template, and is then not trusted. */
static bool is_trusted(const gw_session *session)
{
    gw_error ignored;
    const gw_template *template =
        gw_template_find(session->core, session->facts.template_name, &ignored);
    return template && template->config->trusted_output;
}

kp_message *gw_session_filter_output(gw_session *session, kp_message *message)
{
    return session->clients && !is_trusted(session)
               ? gw_output_filter(message, &session->output_hints, gw_clock_us())
               : kp_message_hold(message);
}

kp_message *gw_session_unmark_input(gw_session *session, kp_message *message)
{
    return is_trusted(session) ? kp_message_hold(message) : gw_output_unmark(message);
}
