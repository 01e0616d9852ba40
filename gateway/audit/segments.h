/* The older parts of an audit log. Each lies beside the live file, and has that file's name, a dot
 * and the number of its first record in twenty digits. No other file is Postern's. */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "base/error.h"

struct segment {
    uint64_t first_seq, size;
};

struct segments {
    struct segment *items; /* oldest first */
    size_t count;
    uint64_t size; /* of them all */
};

struct segment_path {
    char text[PATH_MAX + 32];
};

/* Where the live file really is, if `path` is a symbolic link. The file need not exist. */
struct segment_path segment_live_path(const char *path);

struct segment_path segment_path(const char *path, uint64_t first_seq);

/* Replaces `*out`, which starts zeroed. A folder that is missing holds none. */
MUST_CHECK bool segments_list(struct segments *out, const char *path, struct error *error);

void segments_free(struct segments *segments);

/* Opens a part of the log to read it. Returns -1 and sets errno if that fails; ESPIPE says that it
 * is no regular file. */
int segment_open(const char *path);
