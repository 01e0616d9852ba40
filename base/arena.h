/* Allocations that are freed together. The zero value is an empty arena. */
#pragma once

#include "base/slice.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t room, size;
};

/* Zeroed, and aligned for any type. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t size);

#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))

/* The copy is followed by a NUL, so its `data` also serves as a string. */
struct slice arena_copy(struct arena *arena, struct slice bytes);

struct slice arena_copy_upper(struct arena *arena, struct slice text);

PRINTF_LIKE(2, 3) const char *arena_printf(struct arena *arena, const char *format, ...);

/* Appends to `*text`, which is empty or lives in this arena. Text that arrives in pieces costs
 * time and space in proportion to its length, if nothing else is allocated between the pieces. */
void arena_append(struct arena *arena, struct slice *text, struct slice more);

/* The memory that it has taken. */
static inline size_t arena_size(const struct arena *arena)
{
    return arena->size;
}

/* Both leave the arena empty and usable. */
void arena_free(struct arena *arena);
void arena_wipe(struct arena *arena);
