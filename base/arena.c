#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

enum {
    BLOCK_ROOM = 1000
}; /* fits the allocator's per-thread cache */

struct arena_block {
    struct arena_block *older;
    size_t room;
    alignas(max_align_t) char data[];
};

static void add_block(struct arena *arena, size_t room)
{
    room = size_max(room, BLOCK_ROOM);
    struct arena_block *block = alloc_resize(NULL, sizeof *block + room);
    block->older = arena->blocks;
    block->room = room;
    *arena = (struct arena){.blocks = block,
                            .next = block->data,
                            .room = room,
                            .size = arena->size + sizeof *block + room};
}

static char *take(struct arena *arena, size_t size)
{
    if (!arena->next || size > arena->room)
        add_block(arena, size);
    char *memory = arena->next;
    arena->next += size;
    arena->room -= size;
    return memory;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    size_t padding = -(uintptr_t)arena->next % alignof(max_align_t);
    if (padding + size > arena->room)
        add_block(arena, size);
    else
        take(arena, padding);
    return memset(take(arena, size), 0, size);
}

struct slice arena_copy(struct arena *arena, struct slice bytes)
{
    char *copy = take(arena, bytes.len + 1);
    if (bytes.len)
        memcpy(copy, bytes.data, bytes.len);
    copy[bytes.len] = '\0';
    return slice_make(copy, bytes.len);
}

struct slice arena_copy_upper(struct arena *arena, struct slice text)
{
    char *copy = arena_alloc(arena, text.len + 1);
    for (size_t i = 0; i < text.len; i++)
        copy[i] = ascii_upper(text.data[i]);
    return slice_make(copy, text.len);
}

const char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(len >= 0);

    char *text = take(arena, (size_t)len + 1);
    va_start(args, format);
    vsnprintf(text, (size_t)len + 1, format, args);
    va_end(args);
    return text;
}

void arena_append(struct arena *arena, struct slice *text, struct slice more)
{
    if (more.len == 0)
        return;

    bool is_last = text->len == 0 || text->data + text->len == arena->next;
    if (!is_last || more.len > arena->room) {
        add_block(arena, 2 * text->len + more.len);
        if (text->len)
            text->data = memcpy(take(arena, text->len), text->data, text->len);
    }
    char *tail = memcpy(take(arena, more.len), more.data, more.len);
    *text = slice_make(tail - text->len, text->len + more.len);
}

void arena_free(struct arena *arena)
{
    for (struct arena_block *block = arena->blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *arena = (struct arena){0};
}

void arena_wipe(struct arena *arena)
{
    for (struct arena_block *block = arena->blocks; block; block = block->older)
        explicit_bzero(block->data, block->room);
    arena_free(arena);
}
