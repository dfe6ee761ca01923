/* What the door stores with a session:
 *   template  the name that create was given     key       its Idempotency-Key
 *   grants    the tokens given out (access.c)    contexts  see contexts.c
 *   paused    true from pause until connect */
#include "gateway/base/memory.h"
#include "gateway/doors/e2b/e2b.h"

#define NOTE_NAME "e2b"
#define NOTE_VERSION 1

json_t *gw_e2b_recall(const gw_session *session, const char *name)
{
    return json_object_get(gw_session_note(session, NOTE_NAME), name);
}

bool gw_e2b_remember(gw_session *session, const char *name, json_t *value, gw_error *error)
{
    json_t *old = gw_session_note(session, NOTE_NAME);
    json_t *note = gw_must(old ? json_copy(old) : json_pack("{s:i}", "version", NOTE_VERSION));
    if (value)
        json_object_set_new(note, name, value);
    else
        json_object_del(note, name);
    return gw_session_set_note(session, NOTE_NAME, note, error);
}
