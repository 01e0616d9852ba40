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
