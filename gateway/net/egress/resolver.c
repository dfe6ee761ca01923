#include "gateway/net/egress/resolver.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "gateway/base/caller.h"
#include "gateway/base/memory.h"

#define MAX_RUNNING (GW_MAX_WORKERS / 4)
#define MAX_RUNNING_OF_TENANT (MAX_RUNNING / 2)
#define MAX_RUNNING_OF_OWNER 2

struct gw_lookup {
    TAILQ_ENTRY(gw_lookup) entry;
    gw_resolver *resolver;
    char tenant[GW_NAME_SIZE];
    const void *owner;
    gw_host host;
    gw_resolution found;
    bool running;
    void (*done)(void *context, const gw_resolution *found); /* NULL once cancelled. */
    void *context;
};

struct gw_resolver {
    gw_loop *loop;
    TAILQ_HEAD(, gw_lookup) waiting, running;
    size_t running_count;
};

gw_resolver *gw_resolver_new(gw_loop *loop)
{
    gw_resolver *resolver = gw_alloc(sizeof *resolver);
    resolver->loop = loop;
    TAILQ_INIT(&resolver->waiting);
    TAILQ_INIT(&resolver->running);
    return resolver;
}

void gw_resolver_destroy(gw_resolver **resolver_p)
{
    if (!*resolver_p)
        return;
    if ((*resolver_p)->running_count)
        gw_loop_finish_work((*resolver_p)->loop);
    free(*resolver_p);
    *resolver_p = NULL;
}

static void ask_system(const char *name, gw_resolution *found)
{
    struct addrinfo *list = NULL;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG};
    int code = getaddrinfo(name, NULL, &hints, &list);
    for (const struct addrinfo *one = code ? NULL : list; one && found->count < GW_MAX_ADDRESSES;
         one = one->ai_next)
        found->count += gw_address_from_socket(one->ai_addr, &found->addresses[found->count]);
    if (!code)
        freeaddrinfo(list);
    if (!found->count)
        found->failure = gai_strerror(code ? code : EAI_NONAME);
}

/* Asked each time, since interfaces come and go. */
static void mark_own(gw_resolution *found)
{
    struct ifaddrs *list;
    if (getifaddrs(&list) < 0) {
        *found = (gw_resolution){.failure = "the gateway cannot list its own addresses"};
        return;
    }
    for (const struct ifaddrs *one = list; one; one = one->ifa_next) {
        gw_address own;
        if (!gw_address_from_socket(one->ifa_addr, &own))
            continue;
        for (size_t i = 0; i < found->count; i++)
            found->is_own[i] |= !memcmp(&own, &found->addresses[i], sizeof own);
    }
    freeifaddrs(list);
}

static void resolve(void *context)
{
    gw_lookup *lookup = context;
    gw_resolution *found = &lookup->found;
    const char *dot = strrchr(lookup->host.name, '.');
    if (lookup->host.is_address) {
        found->addresses[found->count++] = lookup->host.address;
    } else if (!strcmp(dot ? dot + 1 : lookup->host.name, "localhost")) {
        /* RFC 6761, 6.3: these names are loopback, and no name server is asked. */
        found->count += gw_address_parse("127.0.0.1", &found->addresses[found->count]);
        found->count += gw_address_parse("::1", &found->addresses[found->count]);
    } else {
        ask_system(lookup->host.name, found);
    }
    mark_own(found);
}

static void dispatch(gw_resolver *resolver);

static void resolved(void *context)
{
    gw_lookup *lookup = context;
    gw_resolver *resolver = lookup->resolver;
    TAILQ_REMOVE(&resolver->running, lookup, entry);
    resolver->running_count--;
    if (lookup->done)
        lookup->done(lookup->context, &lookup->found);
    free(lookup);
    dispatch(resolver);
}

static bool has_turn(const gw_lookup *lookup)
{
    size_t owners = 0, tenants = 0;
    const gw_lookup *other;
    TAILQ_FOREACH (other, &lookup->resolver->running, entry) {
        owners += other->owner == lookup->owner;
        tenants += !strcmp(other->tenant, lookup->tenant);
    }
    return owners < MAX_RUNNING_OF_OWNER && tenants < MAX_RUNNING_OF_TENANT;
}

static void dispatch(gw_resolver *resolver)
{
    for (gw_lookup *lookup = TAILQ_FIRST(&resolver->waiting), *next;
         lookup && resolver->running_count < MAX_RUNNING; lookup = next) {
        next = TAILQ_NEXT(lookup, entry);
        if (!has_turn(lookup))
            continue;
        TAILQ_REMOVE(&resolver->waiting, lookup, entry);
        TAILQ_INSERT_TAIL(&resolver->running, lookup, entry);
        resolver->running_count++;
        lookup->running = true;
        gw_work_run(resolver->loop, resolve, resolved, lookup);
    }
}

gw_lookup *gw_lookup_start(gw_resolver *resolver, const char *tenant, const void *owner,
                           const gw_host *host,
                           void (*done)(void *context, const gw_resolution *found), void *context)
{
    gw_lookup *lookup = gw_alloc(sizeof *lookup);
    *lookup = (gw_lookup){
        .resolver = resolver, .owner = owner, .host = *host, .done = done, .context = context};
    snprintf(lookup->tenant, sizeof lookup->tenant, "%s", tenant);
    TAILQ_INSERT_TAIL(&resolver->waiting, lookup, entry);
    dispatch(resolver);
    return lookup;
}

void gw_lookup_cancel(gw_lookup **lookup_p)
{
    gw_lookup *lookup = *lookup_p;
    *lookup_p = NULL;
    if (lookup && lookup->running) {
        lookup->done = NULL;
    } else if (lookup) {
        TAILQ_REMOVE(&lookup->resolver->waiting, lookup, entry);
        free(lookup);
    }
}
