#include "rules/json.h"

#include "base/encode.h"

enum {
    DEPTH_SHOWN_MAX = 8,
    KEY_SHOWN_MAX = 64
};

json_t *json_from_text(struct slice text)
{
    struct buffer quoted = {0};
    encode_json_utf8(&quoted, text);
    json_t *json = json_loads(buffer_string(&quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    buffer_free(&quoted);
    return json;
}

/* One array or object that is still open. */
struct level {
    bool is_array;
    size_t index;
    struct slice key; /* empty until the member has one */
};

/* `*text` follows an opening quote. Takes the string, and its closing quote if it has one. */
static struct slice take_string(struct slice *text)
{
    size_t len = 0;
    while (len < text->len && text->data[len] != '"')
        len += text->data[len] == '\\' ? 2 : 1;
    struct slice string = slice_first(*text, len);
    *text = slice_skip(*text, size_min(len + 1, text->len));
    return string;
}

const char *json_field_at_end(struct slice start, struct arena *arena)
{
    /* The first stands for the text as a whole, and the last for all that is too deep to show. */
    struct level levels[DEPTH_SHOWN_MAX + 2] = {0};
    size_t depth = 0;
    while (start.len) {
        char c = start.data[0];
        start = slice_skip(start, 1);
        struct level *level = &levels[size_min(depth, DEPTH_SHOWN_MAX + 1)];
        if (c == '"') {
            struct slice string = take_string(&start);
            level->key = level->key.len ? level->key : string;
        } else if (c == ',') {
            *level = (struct level){level->is_array, level->index + 1};
        } else if (c == '[' || c == '{') {
            levels[size_min(++depth, DEPTH_SHOWN_MAX + 1)] = (struct level){c == '['};
        } else if ((c == ']' || c == '}') && depth > 0) {
            depth--;
        }
    }

    const char *field = "";
    for (const struct level *level = levels + 1; level <= levels + size_min(depth, DEPTH_SHOWN_MAX);
         level++) {
        if (level->is_array)
            field = arena_printf(arena, "%s[%zu]", field, level->index);
        else if (level->key.len)
            field = arena_printf(arena, "%s%s%.*s", field, *field ? "." : "",
                                 SLICE_ARG(slice_first(level->key, KEY_SHOWN_MAX)));
    }
    return field;
}
