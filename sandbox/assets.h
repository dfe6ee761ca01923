/* The init and the kernel's launcher, which every sandbox mounts. They are kept as assets/ID/ in
 * the state folder, by the hash of their content, because a snapshot needs the ones it ran with. */
#pragma once

#include "sandbox/error.h"

#define SB_ASSETS_ID_SIZE 65

/* Writes this program's assets, unless they are there. The working folder is the state folder. */
int sb_assets_install(char id[SB_ASSETS_ID_SIZE], sb_error *error);
/* Writes them to any folder. Zero or negative errno. */
int sb_assets_write(int folder);
