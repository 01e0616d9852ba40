/* Folding a flood of like records into one with a count, so that a guest cannot fill the disk
 * cheaply, or bury one refusal under thousands of another. */
#pragma once

#include "audit/record.h"

enum {
    FOLD_WINDOW_MS = 500,
    FOLD_SINGLES_MAX = 8, /* like records that are written one by one in each window */
    FOLD_KINDS_MAX = 64, /* past this many kinds from one sandbox, hosts and ports count as alike */
};

/* One window. The zero value is empty. */
struct fold {
    struct map kinds, sandboxes;
    struct arena arena;
};

/* True if the record was counted, and is not to be written. An inbound connection that was let in,
 * or a request that was sent upstream, or that has an early record, is never folded. Its `mode`,
 * `detail` and `would_deny` must be static. With `is_thrifty`, not even the first of a kind is
 * written by itself. */
bool fold_absorb(struct fold *fold, const struct record *record, bool is_thrifty);

typedef void fold_callback(void *context, const struct record *summary);

/* Ends the window, giving a summary with `count` for each kind that was folded. */
void fold_flush(struct fold *fold, fold_callback *emit, void *context);
