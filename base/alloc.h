/* Allocation that does not return failure. Every size that a peer controls is bounded before it
 * gets here, so exhaustion is the machine's fault. A thread that keeps a reserve then lives on
 * that; once there is none the process ends, which closes the wire. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

__attribute__((returns_nonnull)) void *alloc_zeroed(size_t size);
__attribute__((returns_nonnull)) void *alloc_resize(void *old, size_t size);

#define NEW(type) ((type *)alloc_zeroed(sizeof(type)))

enum {
    ALLOC_CACHED_MAX = 1032,      /* the largest that glibc serves from its per-thread cache */
    ALLOC_RESERVE_SIZE = 16 << 20 /* never touched, so it is not resident */
};

/* Sets this thread's reserve aside, unless it is whole. False means that memory is short. */
bool alloc_keep_reserve(void);
void alloc_drop_reserve(void);
