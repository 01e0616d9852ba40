/* Memory for secrets: never swapped, never in a core dump, and wiped when it is let go. */
#pragma once

#include "base/slice.h"

/* A copy in pages of its own. The zero value is empty. */
struct guarded {
    char *data;
    size_t len;
};

static inline struct slice guarded_view(const struct guarded *guarded)
{
    return slice_make(guarded->data, guarded->len);
}

/* Wipes what it held. `bytes` must not be part of that. */
void guarded_set(struct guarded *guarded, struct slice bytes);
void guarded_wipe(struct guarded *guarded);

/* Leaves `from` empty. */
void guarded_move(struct guarded *to, struct guarded *from);

/* Does as much for the whole process, where passing copies lie. False if it is not allowed to lock
 * that much. */
bool guard_process_memory(void);

/* As free(), for a library's allocations. */
void wipe_and_free(void *memory);
