#include "mask/masker.h"

#include <stdlib.h>

#include "base/alloc.h"

#define MASK '*'

enum {
    PASSING_MAX = 16
};

void masker_seek(struct masker *masker, struct needles *needles)
{
    for (size_t i = 0; i < masker->sought_count; i++)
        if (masker->sought[i] == needles)
            return;
    if (!needles_hold(needles))
        return;
    masker->sought =
        alloc_resize(masker->sought, (masker->sought_count + 1) * sizeof(struct needles *));
    masker->sought[masker->sought_count++] = needles;
    masker->shortest =
        size_min(masker->reach ? masker->shortest : SIZE_MAX, needles_shortest(needles));
    masker->reach = size_max(masker->reach, needles_reach(needles));
}

void masker_keep_sought(struct masker *masker)
{
    masker->kept = masker->sought_count;
}

static void seek_only_first(struct masker *masker, size_t count)
{
    while (masker->sought_count > count)
        needles_free(masker->sought[--masker->sought_count]);
}

void masker_shed(struct masker *masker)
{
    if (masker->sought_count - masker->kept > PASSING_MAX)
        seek_only_first(masker, masker->kept);
}

struct marking {
    struct buffer *marks;
    size_t offset; /* of what is being searched, in the whole text */
    uint64_t *finds;
};

static void mark(void *context, size_t start, size_t end)
{
    const struct marking *marking = context;
    struct buffer *marks = marking->marks;
    start += marking->offset;
    end += marking->offset;
    if (end > buffer_len(marks)) {
        size_t more = end - buffer_len(marks);
        memset(buffer_reserve(marks, more), false, more);
        buffer_commit(marks, more);
    }
    char *flags = marks->data + marks->start;
    *marking->finds += !flags[start + (end - start) / 2];
    memset(flags + start, true, end - start);
}

static void search(struct masker *masker, struct slice text, size_t from, struct buffer *marks,
                   size_t offset)
{
    struct marking marking = {marks, offset, &masker->finds};
    for (size_t i = 0; i < masker->sought_count; i++)
        needles_find(masker->sought[i], text, from, mark, &marking);
}

/* A find may claim the byte next to it, but a line end or a frame's zero is no base64 digit. */
static void overwrite(char *text, size_t len, struct slice marks)
{
    for (size_t i = 0; i < len && i < marks.len; i++)
        if (marks.data[i] && !ascii_is_control(text[i]))
            text[i] = MASK;
}

void masker_add(struct masker *masker, struct slice bytes)
{
    buffer_add(&masker->text, masker->fresh);
    size_t from = buffer_len(&masker->text);

    /* Only a find that begins in earlier text needs the two side by side. */
    struct slice seam = slice_first(bytes, from ? masker->reach : 0);
    buffer_add(&masker->text, seam);
    masker->fresh = slice_skip(bytes, seam.len);
    search(masker, buffer_view(&masker->text), from, &masker->marks, 0);
    search(masker, bytes, seam.len, &masker->marks, from);
}

/* From that place in the whole text, as much as lies together. */
static struct slice text_from(const struct masker *masker, size_t at)
{
    struct slice text = buffer_view(&masker->text);
    return at < text.len ? slice_skip(text, at) : slice_skip(masker->fresh, at - text.len);
}

/* How many of the last bytes are no control characters, up to `most`. */
static size_t plain_end(struct slice text, size_t most)
{
    size_t len = 0;
    while (len < size_min(text.len, most) && !ascii_is_control(text.data[text.len - len - 1]))
        len++;
    return len;
}

/* Where a find that is not yet complete could start. No form has a control character. */
static size_t first_in_doubt(const struct masker *masker)
{
    struct slice text = buffer_view(&masker->text);
    size_t len = plain_end(masker->fresh, masker->reach);
    if (len == masker->fresh.len)
        len += plain_end(text, masker->reach - len);
    return text.len + masker->fresh.len - len;
}

size_t masker_settled(const struct masker *masker)
{
    return size_max(first_in_doubt(masker), masker->taken) - masker->taken;
}

struct slice masker_take(struct masker *masker, size_t len)
{
    size_t start = masker->taken;
    struct slice bytes = slice_first(text_from(masker, start), len);
    masker->taken += bytes.len;
    if (buffer_len(&masker->marks) <= start)
        return bytes;

    buffer_clear(&masker->masked);
    buffer_add(&masker->masked, bytes);
    overwrite(masker->masked.data, bytes.len, slice_skip(buffer_view(&masker->marks), start));
    return buffer_view(&masker->masked);
}

void masker_trim(struct masker *masker)
{
    size_t spent = size_min(first_in_doubt(masker), masker->taken);
    struct buffer rest = {0};
    buffer_add(&rest, text_from(masker, spent));
    if (spent < buffer_len(&masker->text))
        buffer_add(&rest, masker->fresh);
    masker->text.is_secret = buffer_len(&masker->marks) > 0;
    buffer_free(&masker->text);
    masker->text = rest;
    masker->fresh = (struct slice){0};
    masker->taken -= spent;

    buffer_drop(&masker->marks, size_min(spent, buffer_len(&masker->marks)));
    if (buffer_len(&masker->marks) == 0)
        buffer_free(&masker->marks);
    buffer_free(&masker->masked);
}

struct slice masker_apply(struct masker *masker, struct slice text, struct arena *arena)
{
    if (text.len < masker->shortest)
        return text;
    struct buffer marks = {0};
    search(masker, text, 0, &marks, 0);
    if (buffer_len(&marks)) {
        text = arena_copy(arena, text);
        overwrite((char *)text.data, text.len, buffer_view(&marks));
    }
    buffer_free(&marks);
    return text;
}

void masker_free(struct masker *masker)
{
    seek_only_first(masker, 0);
    free(masker->sought);
    masker->sought = NULL;
    buffer_wipe(&masker->text);
    buffer_free(&masker->marks);
    buffer_free(&masker->masked);
}
