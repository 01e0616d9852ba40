/* A growable queue of bytes: append at the back, drop from the front. The zero value is empty.
 * A view is valid until the next call that adds or frees. */
#pragma once

#include "base/slice.h"

struct buffer {
    char *data;
    size_t start, end, capacity;
    bool is_secret; /* until it is next freed, it wipes the memory that it gives up */
};

#define SECRET_BUFFER ((struct buffer){.is_secret = true})

static inline size_t buffer_len(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline struct slice buffer_view(const struct buffer *buffer)
{
    return slice_skip(slice_make(buffer->data, buffer->end), buffer->start);
}

void buffer_grow(struct buffer *buffer, size_t room);

/* Returns room for `len` more bytes; buffer_commit() then says how many were written there. */
static inline char *buffer_reserve(struct buffer *buffer, size_t len)
{
    if (!buffer->data || buffer->capacity - buffer->end < len)
        buffer_grow(buffer, len);
    return buffer->data + buffer->end;
}

static inline void buffer_commit(struct buffer *buffer, size_t len)
{
    assert(len <= buffer->capacity - buffer->end);
    buffer->end += len;
}

static inline void buffer_add(struct buffer *buffer, struct slice bytes)
{
    if (bytes.len == 0)
        return;
    memcpy(buffer_reserve(buffer, bytes.len), bytes.data, bytes.len);
    buffer->end += bytes.len;
}

static inline void buffer_add_char(struct buffer *buffer, char c)
{
    buffer_add(buffer, slice_make(&c, 1));
}

void buffer_add_decimal(struct buffer *buffer, uint64_t value);
PRINTF_LIKE(2, 3) void buffer_printf(struct buffer *buffer, const char *format, ...);

/* The counterparts of cursor_number() and cursor_blob(). The value must fit its width. */
void buffer_add_number(struct buffer *buffer, uint64_t value, size_t width);
void buffer_add_blob(struct buffer *buffer, struct slice bytes, size_t width);

/* The contents followed by a NUL, which the length does not count. */
const char *buffer_string(struct buffer *buffer);

/* Dropping and clearing keep the memory for reuse. */
void buffer_drop(struct buffer *buffer, size_t len);

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->start = buffer->end = 0;
}

/* Both leave the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
void buffer_wipe(struct buffer *buffer);
