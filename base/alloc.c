#include "base/alloc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In pieces, so that it can be had again from a heap that has holes but cannot grow. */
enum {
    PIECE_SIZE = 256 << 10,
    PIECES = ALLOC_RESERVE_SIZE / PIECE_SIZE
};

static _Thread_local void *pieces[PIECES];
static _Thread_local size_t piece_count;

void alloc_drop_reserve(void)
{
    while (piece_count)
        free(pieces[--piece_count]);
}

bool alloc_keep_reserve(void)
{
    while (piece_count < PIECES) {
        pieces[piece_count] = malloc(PIECE_SIZE);
        if (!pieces[piece_count]) {
            alloc_drop_reserve();
            return false;
        }
        piece_count++;
    }
    return true;
}

static void make_room_or_die(void)
{
    if (piece_count == 0) {
        fputs("postern: out of memory\n", stderr);
        abort();
    }
    alloc_drop_reserve();
}

static void *alloc_unset(size_t size)
{
    void *memory = NULL;
    while (!(memory = malloc(size ? size : 1)))
        make_room_or_die();
    return memory;
}

void *alloc_zeroed(size_t size)
{
    /* Before glibc 2.41, calloc() goes past the cache. A plain memset() would be turned into it. */
    if (size <= ALLOC_CACHED_MAX) {
        void *small = alloc_unset(size);
        explicit_bzero(small, size);
        return small;
    }
    void *memory = NULL;
    while (!(memory = calloc(1, size ? size : 1)))
        make_room_or_die();
    return memory;
}

void *alloc_resize(void *old, size_t size)
{
    if (!old)
        return alloc_unset(size);
    void *memory = NULL;
    while (!(memory = realloc(old, size ? size : 1)))
        make_room_or_die();
    return memory;
}
