/* The operations of workspace.h as values, so that they can be done here or sent to a pod. */
#pragma once

#include <sys/types.h>

#include "sandbox/workspace.h"

/* Each is listed with what it reads and sets. Pods outlive gateways: add, and never change one. */
typedef enum {
    SB_FILES_STAT = 1,    /* path; file. */
    SB_FILES_LIST,        /* path, other (the name that it follows), number (a limit); listing. */
    SB_FILES_MAKE_FOLDER, /* path; file. */
    SB_FILES_RENAME,      /* path, other; file. */
    SB_FILES_REMOVE,      /* path, number (1 for a whole folder). */
    SB_FILES_OPEN,        /* path; file. */
    SB_FILES_READ,        /* number (an offset), size; data. Short only at the end of the file. */
    SB_FILES_CREATE,      /* path, number (the size, or -1). */
    SB_FILES_WRITE,       /* data, size. */
    SB_FILES_COMMIT,      /* path; file. */
    SB_FILES_CLOSE,       /* Ends what OPEN and CREATE began, if anything. */
    SB_FILES_OPERATIONS,
} sb_files_operation;

typedef struct {
    sb_files_operation operation;
    const char *path, *other;
    int64_t number;
    char *data;
    size_t size;
    sb_file *file;
    sb_listing *listing;
} sb_files_call;

/* A workspace, with at most one file open for reading and one upload. */
typedef struct {
    int root, fd;
    sb_upload upload;
} sb_files;

#define SB_FILES_IN(folder) ((sb_files){.root = (folder), .fd = -1, .upload = SB_NO_UPLOAD})

/* Blocks. The count of bytes for READ, else zero, or negative errno. */
ssize_t sb_files_perform(sb_files *files, const sb_files_call *call);
