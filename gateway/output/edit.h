/* Changes to strict JSON that leave all other bytes as they are. Nothing is copied until the first
 * change. Changes must be made in the order of their places in the source. */
#pragma once

#include "kernelproto/rawjson.h"

/* A walk that would visit more members of one source ends, and the edit fails. */
#define GW_EDIT_MAX_MEMBERS ((size_t)1 << 20)

/* Start with {.source = json}. */
typedef struct {
    kp_span source;
    size_t done; /* Bytes of the source that are copied or replaced. */
    size_t visited;
    bool changed;
    kp_buffer out; /* Its status keeps a failure. */
} gw_edit;

void gw_edit_release(gw_edit *edit);
#define gw_edit_auto __attribute__((cleanup(gw_edit_release))) gw_edit

/* Leaves out `part` of the source, which may be empty. Returns where to write its replacement. */
kp_buffer *gw_edit_replace(gw_edit *edit, kp_span part);
/* Replaces a value with a string. */
void gw_edit_set_text(gw_edit *edit, kp_span value, kp_span text);
/* The result, which is the source itself if nothing changed. */
kp_span gw_edit_finish(gw_edit *edit);

/* A walk over an object or an array in the source. It visits a repeated name each time. */
typedef struct {
    gw_edit *edit;
    kp_span container, name, value;
    size_t cursor, previous;
    bool keeps_current, keeps_earlier;
} gw_members;

gw_members gw_members_of(gw_edit *edit, kp_span container);
bool gw_members_next(gw_members *members);
bool gw_members_at(const gw_members *members, const char *name);
/* Removes the current member, in which nothing may have been changed. */
void gw_members_remove(gw_members *members);
/* Adds a member to an object, after the walk. Returns where to write its value. */
kp_buffer *gw_members_add(gw_members *members, const char *name);

/* Steps through every string in `json` at any depth, names included. Start with `*cursor` zero. */
bool gw_json_next_string(kp_span json, size_t *cursor, kp_span *string);
