/* The places in the host's file system that the command must not read, or must not change. This is
 * only the list; view.c does the mounting. */
#pragma once

#include <sys/stat.h>

#include "rules/config.h"

enum cover_kind {
    COVER_HIDDEN,
    COVER_SECRET, /* hidden, with its folder if that holds nothing else */
    COVER_READ_ONLY,
};

struct cover {
    enum cover_kind kind;
    const char *path; /* absolute, but with its links; it need not exist */
    dev_t device;     /* with `inode`, zero if it did not */
    ino_t inode;
    struct cover *next;
};

/* The zero value can be freed. */
struct covers {
    struct cover *first, **end;
    const char *working_folder;
    struct arena arena;
};

MUST_CHECK bool covers_init(struct covers *covers, struct error *error);
void covers_free(struct covers *covers);

/* Does nothing for a path that is NULL or empty. */
void covers_add(struct covers *covers, enum cover_kind kind, const char *path);

/* The absolute path of the program that a secret's command names, or NULL if there is none. */
const char *covers_find_program(struct covers *covers, const struct config *config,
                                const char *name);

/* Hides a source's file. A command runs outside, so its program and the files among its arguments
 * are made read-only. */
void covers_add_source(struct covers *covers, const struct config *config,
                       const struct source *source);

/* Hides the folder that `path` is in, unless the command needs that. */
void covers_add_folder_of(struct covers *covers, const char *path);

/* Adds the other ways to what has been listed. Fails if there is one that cannot be found. */
MUST_CHECK bool covers_complete(struct covers *covers, struct error *error);

/* Whether that file is listed as hidden. */
bool covers_hide(const struct covers *covers, const struct stat *file);

/* aliases.c: adds the paths at which other mounts show the same files, or the host's processes. */
MUST_CHECK bool covers_add_aliases(struct covers *covers, struct error *error);

/* Whether `path` is `folder` or lies below it. Neither has links, dots or a final slash. */
bool path_is_within(const char *path, const char *folder);

/* Whether the caller can write there, or could give themselves leave to. */
bool path_can_be_changed(const char *path);
