/* Whole-file reads, and writes that a crash cannot leave half done. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends the file to `out`. Fails if it is longer than `limit`. On failure errno is the cause. */
MUST_CHECK bool file_read(const char *path, size_t limit, struct buffer *out, struct error *error);

/* Makes `path` appear whole and durable, with `mode` from its first moment. A file that is already
 * there is kept and is no failure, so racing writers all go on to read the same contents. */
MUST_CHECK bool file_create_once(const char *path, struct slice contents, mode_t mode,
                                 struct error *error);

/* The same, but it takes the place of a file that is there. */
MUST_CHECK bool file_replace(const char *path, struct slice contents, mode_t mode,
                             struct error *error);

/* The same without waiting for the disk: it outlives the process, but perhaps not the power. */
MUST_CHECK bool file_replace_lazily(const char *path, struct slice contents, mode_t mode,
                                    struct error *error);

/* Those three write to PATH.draft-XXXXXX first. This deletes the drafts, anywhere under `folder`,
 * whose writers were killed. One that cannot be deleted is left. */
void file_sweep_drafts(const char *folder);

/* Durably, within one folder. */
MUST_CHECK bool file_rename(const char *from, const char *to, struct error *error);

/* Writes to a file that exists, in place. It is for the kernel's settings under /proc. */
MUST_CHECK bool file_overwrite(const char *path, struct slice contents, struct error *error);

/* Makes the missing folders that lead to `path`, for their owner alone. */
MUST_CHECK bool file_make_parents(const char *path, struct error *error);
