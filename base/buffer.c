#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

enum {
    SMALLEST_CAPACITY = 1000
}; /* fits the allocator's per-thread cache */

void buffer_grow(struct buffer *buffer, size_t room)
{
    size_t len = buffer_len(buffer);
    size_t capacity = buffer->capacity;

    /* Sliding is enough when it frees at least as much as it moves; that keeps it amortised. */
    if (!buffer->data || capacity - len < room || buffer->start < len)
        capacity = size_max(size_max(len + room, 2 * len), SMALLEST_CAPACITY);
    if (buffer->data && buffer->start > 0)
        memmove(buffer->data, buffer->data + buffer->start, len);
    if (capacity > buffer->capacity && buffer->is_secret && buffer->data) {
        char *larger = memcpy(alloc_resize(NULL, capacity), buffer->data, len);
        buffer_free(buffer);
        *buffer = (struct buffer){.data = larger, .capacity = capacity, .is_secret = true};
    } else if (capacity > buffer->capacity) {
        buffer->data = alloc_resize(buffer->data, capacity);
        buffer->capacity = capacity;
    }
    buffer->start = 0;
    buffer->end = len;
}

void buffer_add_decimal(struct buffer *buffer, uint64_t value)
{
    struct digits digits;
    buffer_add(buffer, slice_of_number(&digits, value, 10));
}

/* printf measures a text by writing it to the stack, piece by piece. */
__attribute__((noinline, no_sanitize_address)) static void wipe_stack_below(void)
{
    char below[8 * KIB];
    explicit_bzero(below, sizeof below);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(len >= 0);

    va_start(args, format);
    vsnprintf(buffer_reserve(buffer, (size_t)len + 1), (size_t)len + 1, format, args);
    va_end(args);
    buffer_commit(buffer, (size_t)len);
    if (buffer->is_secret)
        wipe_stack_below();
}

void buffer_add_number(struct buffer *buffer, uint64_t value, size_t width)
{
    char *out = buffer_reserve(buffer, width);
    for (size_t i = width; i-- > 0; value >>= 8)
        out[i] = (char)(value & 0xff);
    assert(value == 0);
    buffer_commit(buffer, width);
}

void buffer_add_blob(struct buffer *buffer, struct slice bytes, size_t width)
{
    buffer_add_number(buffer, bytes.len, width);
    buffer_add(buffer, bytes);
}

const char *buffer_string(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return buffer->data + buffer->start;
}

void buffer_drop(struct buffer *buffer, size_t len)
{
    assert(len <= buffer_len(buffer));
    buffer->start += len;
    if (buffer->start == buffer->end)
        buffer_clear(buffer);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->data) { /* most have none, and a call into libc is not free */
        if (buffer->is_secret)
            explicit_bzero(buffer->data, buffer->capacity);
        free(buffer->data);
    }
    *buffer = (struct buffer){0};
}

void buffer_wipe(struct buffer *buffer)
{
    buffer->is_secret = true;
    buffer_free(buffer);
}
