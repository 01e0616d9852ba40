#include "cli/terminal.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"

static bool is_printable(char c)
{
    return c >= ' ' && c <= '~';
}

const char *terminal_text(struct slice text, struct arena *arena)
{
    struct buffer quoted = {0};
    struct buffer out = {0};
    while (text.len) {
        size_t len = 1;
        while (len < text.len && is_printable(text.data[len]) == is_printable(text.data[0]))
            len++;
        struct slice run = slice_first(text, len);
        text = slice_skip(text, len);
        if (!is_printable(run.data[0])) {
            buffer_clear(&quoted);
            encode_json_utf8(&quoted, run);
            run = slice_skip(slice_first(buffer_view(&quoted), buffer_len(&quoted) - 1), 1);
        }
        buffer_add(&out, run);
    }
    struct slice shown = arena_copy(arena, buffer_view(&out));
    buffer_free(&quoted);
    buffer_free(&out);
    return shown.data;
}

const char *terminal_member(const json_t *object, const char *key, const char *fallback,
                            struct arena *arena)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? terminal_text(slice_of(text), arena) : fallback;
}

const char *terminal_size(json_int_t bytes, struct arena *arena)
{
    if (bytes < 1024)
        return arena_printf(arena, "%lldB", bytes);
    const char *prefix = "KMGTPE";
    double amount = (double)bytes / 1024;
    for (; amount >= 1024; prefix++)
        amount /= 1024;
    return arena_printf(arena, "%.1f%ciB", amount, *prefix);
}

bool terminal_has_colour(void)
{
    return isatty(STDOUT_FILENO) && slice_of(getenv("NO_COLOR")).len == 0 &&
           !slice_equal(slice_of(getenv("TERM")), S("dumb"));
}

void terminal_print_table(const json_t *rows, const char *const *keys)
{
    struct arena arena = {0};
    size_t count = json_array_size(rows);
    struct buffer *lines = ARENA_NEW(&arena, struct buffer, count + 1);
    for (size_t indent = 0; *keys; keys++) {
        size_t width = 0;
        for (size_t i = 0; i <= count; i++) {
            const json_t *row = i ? json_array_get(rows, i - 1) : NULL;
            const char *cell =
                !row ? arena_copy_upper(&arena, slice_of(*keys)).data
                : json_is_integer(json_object_get(row, *keys))
                    ? arena_printf(&arena, "%lld", json_integer_value(json_object_get(row, *keys)))
                    : terminal_member(row, *keys, "-", &arena);
            buffer_printf(&lines[i], "%*s%s", (int)(indent - buffer_len(&lines[i])), "", cell);
            width = size_max(width, strlen(cell));
        }
        indent += width + 2;
    }
    for (size_t i = 0; i <= count; i++) {
        puts(buffer_string(&lines[i]));
        buffer_free(&lines[i]);
    }
    arena_free(&arena);
}
