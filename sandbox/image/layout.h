/* What the readers and writers of the store share. store.h describes the layout. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define SB_IMAGE_FORMAT 1
#define SB_IMAGE_ID_SIZE 65
#define SB_DATA_DIRS_MAX 2

/* Gives data_dir, or the default folders if it is NULL, and returns their number. New images go
 * to the first. */
size_t sb_data_dirs(const char *data_dir, char out[SB_DATA_DIRS_MAX][PATH_MAX]);

/* 1 to 63 letters, digits, dots, dashes and underscores, the first being a letter or digit. So no
 * name is also an id. */
bool sb_image_name_is_valid(const char *name);
bool sb_image_id_is_valid(const char *id);

/* Reads the link names/NAME below an images folder. */
int sb_image_name_resolve(int images_fd, const char *name, char id[SB_IMAGE_ID_SIZE]);

/* Takes the lock on names, pins and removal. Returns a descriptor whose closing releases it. */
int sb_images_lock(int images_fd);
