#include "fuzz.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cursor.h"
#include "base/map.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz(slice_make(data, size));
    return 0;
}

void fuzz_fail(const char *file, int line, const char *format, ...)
{
    /* The fuzzer closes standard error, and keeps a copy for the sanitizers. */
    extern void __sanitizer_report_error_summary(const char *text); // NOLINT(*-reserved-identifier)

    char text[2048];
    int len = snprintf(text, sizeof text, "%s:%d: ", file, line);
    va_list args;
    va_start(args, format);
    vsnprintf(text + len, sizeof text - (size_t)len, format, args);
    va_end(args);
    __sanitizer_report_error_summary(text);
    abort();
}

struct splitter splitter_over(struct slice bytes)
{
    return (struct splitter){bytes, map_hash(bytes)};
}

struct slice splitter_next(struct splitter *splitter)
{
    splitter->state = splitter->state * 6364136223846793005 + 1442695040888963407;
    size_t bound = (size_t)2 << (splitter->state >> 61); /* short pieces are the likelier */
    struct slice piece = slice_first(splitter->rest, 1 + (splitter->state >> 40) % bound);
    splitter->rest = slice_skip(splitter->rest, piece.len);
    return piece;
}

struct slice exact_copy(struct slice bytes)
{
    if (bytes.len == 0)
        return (struct slice){0};
    char *copy = malloc(bytes.len);
    REQUIRE(copy);
    return slice_make(memcpy(copy, bytes.data, bytes.len), bytes.len);
}

bool contains(struct slice bytes, struct slice part)
{
    return !part.len || (bytes.len && memmem(bytes.data, bytes.len, part.data, part.len));
}

void add_websocket_payloads(struct slice frames, struct buffer *out)
{
    for (struct cursor in = cursor_over(frames); in.rest.len;) {
        uint64_t len = cursor_number(&in, 2) & 0x7f;
        len = len < 126 ? len : cursor_number(&in, len == 126 ? 2 : 8);
        buffer_add(out, cursor_bytes(&in, size_min(len, in.rest.len)));
    }
}

bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] != '\n' && (text.data[i] < ' ' || text.data[i] > '~'))
            return false;
    return true;
}
