/* Clients that last through a restart of the gateway. */
#include "gateway/session/internal.h"

typedef struct gw_missed {
    struct gw_missed *next;
    kp_message *message;
    uint64_t number;
} missed;

void gw_client_keep(gw_client *client, const char *name, uint64_t traits)
{
    client->facts.traits = traits;
    client->kept = true;
    kp_uuid_make(client->facts.id);
    snprintf(client->facts.name, sizeof client->facts.name, "%s", name);
    gw_journal_add_client(client);
}

bool gw_clients_are_kept(const gw_session *session)
{
    const gw_client *client = session->clients;
    while (client && !client->kept)
        client = client->next;
    return client;
}

uint64_t gw_client_message_number(const gw_client *client)
{
    return client->message_number;
}

void gw_client_commit(gw_client *client)
{
    if (client->kept)
        (void)gw_journal_commit(client->session, NULL); /* It logs, and the peer must not wait. */
}

void gw_client_add_missed(gw_client *client, kp_message *message, uint64_t number)
{
    missed *item = gw_alloc(sizeof *item);
    *item = (missed){.message = kp_message_hold(message), .number = number};
    *(client->missed ? client->missed_end : &client->missed) = item;
    client->missed_end = &item->next;
}

kp_message *gw_client_take_missed(gw_client *client)
{
    missed *item = client->missed;
    if (!item)
        return NULL;
    kp_message *message = item->message;
    client->message_number = item->number;
    client->missed = item->next;
    free(item);
    return message;
}

static void gather(void *context, kp_message *message, kp_span route)
{
    (void)route;
    gw_client *self = context;
    gw_client_add_missed(self, message, self->message_number);
}

static void ended(void *context, const gw_error *why)
{
    (void)context, (void)why; /* No door knows of it. */
}

/* The journal is sealed for as long as a client has these, so nothing is listed. */
static const gw_client_handlers unadopted = {.message = gather, .ended = ended};

gw_client *gw_client_recover(gw_session *session, const gw_client_facts *facts)
{
    gw_client *self = gw_client_make(session, facts, &unadopted, NULL);
    self->context = self;
    self->kept = true;
    return self;
}

gw_client *gw_client_find_unadopted(gw_session *session)
{
    gw_client *client = session->clients;
    while (client && client->handlers != &unadopted)
        client = client->next;
    return client;
}

void gw_client_adopt(gw_client *client, const gw_client_handlers *handlers, void *context,
                     uint64_t delivered)
{
    client->handlers = handlers;
    client->context = context;
    /* It may have got messages after the last commit, and their numbers must not come again. */
    if (delivered > client->session->last_number)
        client->session->last_number = delivered;
}

void gw_clients_drop_unadopted(gw_session *session)
{
    for (gw_client *client; (client = gw_client_find_unadopted(session));)
        gw_client_detach(&client);
}
