#include "mask/masker.h"

#define MASK '*'

static size_t sought_count(const struct masker *masker)
{
    return buffer_len(&masker->sought) / sizeof(struct needles *);
}

static struct needles *sought_at(const struct masker *masker, size_t index)
{
    return ((struct needles **)(void *)masker->sought.data)[index];
}

void masker_seek(struct masker *masker, struct needles *needles)
{
    for (size_t i = 0; i < sought_count(masker); i++)
        if (sought_at(masker, i) == needles)
            return;
    if (needles_hold(needles)) {
        buffer_add(&masker->sought, slice_make(&needles, sizeof(struct needles *)));
        masker->reach = size_max(masker->reach, needles_reach(needles));
    }
}

struct marking {
    struct buffer *marks;
    uint64_t *finds;
};

static void mark(void *context, size_t start, size_t end)
{
    const struct marking *marking = context;
    struct buffer *marks = marking->marks;
    if (end > buffer_len(marks)) {
        size_t more = end - buffer_len(marks);
        memset(buffer_reserve(marks, more), false, more);
        buffer_commit(marks, more);
    }
    char *flags = marks->data + marks->start;
    *marking->finds += !flags[start + (end - start) / 2];
    memset(flags + start, true, end - start);
}

static void search(struct masker *masker, struct slice text, size_t from, struct buffer *marks)
{
    struct marking marking = {marks, &masker->finds};
    for (size_t i = 0; i < sought_count(masker); i++)
        needles_find(sought_at(masker, i), text, from, mark, &marking);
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
    size_t from = buffer_len(&masker->text);
    buffer_add(&masker->text, bytes);
    search(masker, buffer_view(&masker->text), from, &masker->marks);
}

/* Where a find that is not yet complete could start. No form has a control character. */
static size_t first_in_doubt(const struct masker *masker)
{
    struct slice text = buffer_view(&masker->text);
    size_t at = text.len;
    while (at > 0 && text.len - at < masker->reach && !ascii_is_control(text.data[at - 1]))
        at--;
    return at;
}

size_t masker_settled(const struct masker *masker)
{
    return size_max(first_in_doubt(masker), masker->taken) - masker->taken;
}

struct slice masker_take(struct masker *masker, size_t len)
{
    size_t start = masker->taken;
    struct slice bytes = slice_first(slice_skip(buffer_view(&masker->text), start), len);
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
    buffer_add(&rest, slice_skip(buffer_view(&masker->text), spent));
    masker->text.is_secret = buffer_len(&masker->marks) > 0;
    buffer_free(&masker->text);
    masker->text = rest;
    masker->taken -= spent;

    buffer_drop(&masker->marks, size_min(spent, buffer_len(&masker->marks)));
    if (buffer_len(&masker->marks) == 0)
        buffer_free(&masker->marks);
    buffer_free(&masker->masked);
}

struct slice masker_apply(struct masker *masker, struct slice text, struct arena *arena)
{
    struct buffer marks = {0};
    search(masker, text, 0, &marks);
    if (buffer_len(&marks)) {
        text = arena_copy(arena, text);
        overwrite((char *)text.data, text.len, buffer_view(&marks));
    }
    buffer_free(&marks);
    return text;
}

void masker_free(struct masker *masker)
{
    for (size_t i = 0; i < sought_count(masker); i++)
        needles_free(sought_at(masker, i));
    buffer_free(&masker->sought);
    buffer_wipe(&masker->text);
    buffer_free(&masker->marks);
    buffer_free(&masker->masked);
}
