#include "learn/patterns.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/encode.h"

enum {
    /* How many different ones a folder must have been seen with. A single id is more likely the
     * sandbox's own account than one of many. */
    NUMBERS_MIN = 3,
    IDS_MIN = 2,
    CROWD_MIN = 32,

    ID_LEN_MIN = 16,
    DEPTH_MAX = 16,
    WILDCARDS_TRIED_MAX = 64,
    CUT_MARGIN = 16,    /* bytes before a cut, which may hold half an escape or a dot */
    CUT_STEM_MIN = 256, /* a shorter reading ended before the cut, as at a ';' */
};

/* One reading of one sample, and the pattern that stands for it. */
struct item {
    size_t sample;
    struct slice reading, pattern;
    bool is_verbatim; /* so the pattern has the reading's segments */
    size_t segments;
};

struct items {
    struct item *all;
    size_t count;
    struct arena arena;
};

static void read_sample(struct path_readings *out, const struct sample *sample, struct arena *arena)
{
    struct slice path = sample->path;
    if (sample->is_cut) {
        path.len -= size_min(path.len, CUT_MARGIN);
        while (slice_ends_with(path, S(".")))
            path.len--;
    }
    path_read(out, path, arena);
}

static bool has_lone_star(struct slice path)
{
    while (path.len) {
        struct slice segment = slice_split(&path, '/');
        size_t stars = 0;
        while (stars < segment.len && segment.data[stars] == '*')
            stars++;
        if (stars && stars == segment.len)
            return true;
    }
    return false;
}

enum path_fit patterns_fit(const struct sample *sample)
{
    struct arena arena = {0};
    struct path_readings readings;
    read_sample(&readings, sample, &arena);
    enum path_fit fit = readings.is_unbounded ? FIT_NONE : FIT_EXACT;
    for (size_t i = 0; i < readings.count && fit != FIT_NONE; i++)
        if (memchr(readings.items[i].data, '*', readings.items[i].len))
            fit = has_lone_star(readings.items[i]) ? FIT_NONE : FIT_STARRED;
    arena_free(&arena);
    return fit;
}

/* A pattern also matches its decoded spelling, so escaping can name any reading, "//" included. */
static void escape(struct slice reading, struct buffer *out)
{
    for (size_t i = 0; i < reading.len; i++) {
        struct slice byte = slice_make(reading.data + i, 1);
        bool repeats = i > 0 && reading.data[i - 1] == byte.data[0];
        if (repeats && byte.data[0] == '*')
            continue;
        if (slice_is_word(byte, "*!\"$&'()+,-.:<=>@[]^_`{|}~") || (byte.data[0] == '/' && !repeats))
            buffer_add(out, byte);
        else
            encode_percent(out, byte);
    }
}

static bool is_own_pattern(struct slice reading)
{
    struct arena arena = {0};
    struct path_pattern pattern;
    struct error ignored;
    bool is_so = path_pattern_parse(&pattern, reading, &arena, &ignored) &&
                 slice_equal(pattern.text, reading) && !slice_has_any(reading, "*");
    arena_free(&arena);
    return is_so;
}

static void add_items(struct items *items, const struct sample *sample, size_t index)
{
    struct path_readings readings;
    struct buffer text = {0};
    read_sample(&readings, sample, &items->arena);
    for (size_t i = 0; i < readings.count; i++) {
        struct slice reading = readings.items[i];
        bool goes_on = sample->is_cut && reading.len >= CUT_STEM_MIN;
        struct item item = {index, reading, reading, !goes_on && is_own_pattern(reading)};
        if (!item.is_verbatim) {
            buffer_clear(&text);
            escape(reading, &text);
            if (goes_on && !slice_ends_with(reading, S("*")))
                buffer_add_char(&text, '*');
            if (goes_on && sample->may_deepen)
                buffer_add(&text, S("/**"));
            item.pattern = arena_copy(&items->arena, buffer_view(&text));
        }
        for (size_t at = 0; item.is_verbatim && at < reading.len; at++)
            item.segments += reading.data[at] == '/';
        if ((items->count & (items->count - 1)) == 0)
            items->all = alloc_resize(items->all, size_max(1, 2 * items->count) * sizeof item);
        items->all[items->count++] = item;
    }
    buffer_free(&text);
}

/* A segment, and what precedes it in its pattern. */
struct place {
    struct slice folder, name;
};

static struct place place_at(const struct item *item, size_t depth)
{
    struct slice rest = item->pattern;
    if (depth >= item->segments)
        return (struct place){0};
    for (size_t i = 0; i <= depth; i++)
        slice_split(&rest, '/');
    struct slice folder = slice_first(item->pattern, item->pattern.len - rest.len);
    return (struct place){folder, slice_split(&rest, '/')};
}

static size_t count_digits(struct slice text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += ascii_is_digit(text.data[i]);
    return count;
}

/* A UUID, a hash, or a long run of letters and digits, as opposed to a versioned name. */
static bool is_id(struct slice text)
{
    bool is_hex = true;
    for (size_t i = 0; i < text.len; i++)
        is_hex = is_hex && (text.data[i] == '-' || ascii_hex_value(text.data[i]) >= 0);
    return text.len >= ID_LEN_MIN && count_digits(text) >= 2 && (is_hex || slice_is_word(text, ""));
}

/* The names in one folder that a wildcard after `stem` could stand for. */
struct family {
    struct slice stem;
    size_t least;    /* 0 if the name is in no such family */
    size_t segments; /* a crowd's paths are equally long, so that it takes in no odd one out */
};

static struct family family_of(const struct item *item, struct slice name, bool is_crowd)
{
    if (name.len == 0)
        return (struct family){0};
    if (is_crowd)
        return (struct family){.least = CROWD_MIN, .segments = item->segments};
    if (count_digits(name) == name.len)
        return (struct family){.least = NUMBERS_MIN};
    size_t tag = slice_find(name, "_:-") + 1; /* as in "msg_..." and "sha256:..." */
    if (is_id(name))
        return (struct family){.least = IDS_MIN};
    if (tag < name.len && is_id(slice_skip(name, tag)) && !slice_has_any(name, "%"))
        return (struct family){slice_first(name, tag), IDS_MIN};
    return (struct family){0};
}

static size_t *tally_of(struct map *tallies, struct place place, struct family family,
                        struct arena *arena)
{
    struct buffer key = {0};
    buffer_printf(&key, "%zu %zu %.*s%.*s", family.least, family.segments, SLICE_ARG(place.folder),
                  SLICE_ARG(family.stem));
    size_t *tally = map_get(tallies, buffer_view(&key));
    if (!tally) {
        tally = ARENA_NEW(arena, size_t, 1);
        map_put(tallies, buffer_view(&key), tally);
    }
    buffer_free(&key);
    return tally;
}

static void generalise(struct items *items, size_t depth, bool is_crowd, patterns_consent *consents,
                       void *context)
{
    struct buffer child = {0};
    struct map seen = {0};
    struct map tallies = {0};
    struct item *end = items->all + items->count;
    for (struct item *item = items->all; item < end; item++) {
        struct place place = place_at(item, depth);
        struct family family = family_of(item, place.name, is_crowd);
        buffer_clear(&child);
        buffer_add_number(&child, family.segments, 2);
        buffer_add(&child, slice_first(item->pattern, place.folder.len + place.name.len));
        if (family.least && !map_get(&seen, buffer_view(&child))) {
            map_put(&seen, buffer_view(&child), item);
            ++*tally_of(&tallies, place, family, &items->arena);
        }
    }

    for (struct item *item = items->all; item < end; item++) {
        struct place place = place_at(item, depth);
        struct family family = family_of(item, place.name, is_crowd);
        if (!family.least || *tally_of(&tallies, place, family, &items->arena) < family.least)
            continue;
        struct slice tail = slice_skip(item->pattern, place.folder.len + place.name.len);
        struct slice wider =
            slice_of(arena_printf(&items->arena, "%.*s%.*s*%.*s", SLICE_ARG(place.folder),
                                  SLICE_ARG(family.stem), SLICE_ARG(tail)));
        if (consents(context, item->sample, wider))
            item->pattern = wider;
    }
    buffer_free(&child);
    map_free(&seen, NULL);
    map_free(&tallies, NULL);
}

static bool any_matches(const struct path_pattern *patterns, size_t count, struct slice reading)
{
    for (size_t i = 0; i < count; i++)
        if (path_pattern_matches(&patterns[i], reading, false))
            return true;
    return false;
}

static void add_pattern(struct scope *out, struct map *added, struct slice text,
                        struct arena *arena)
{
    struct error ignored;
    if (map_get(added, text))
        return;
    map_put(added, text, out);
    out->path_count += path_pattern_parse(&out->paths[out->path_count], text, arena, &ignored);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct path_pattern *)a)->text.data,
                  ((const struct path_pattern *)b)->text.data);
}

/* Leaves out the readings that a wildcard, or another pattern for the same sample, has matched. */
static void choose(struct scope *out, const struct items *items, struct arena *arena)
{
    struct map added = {0};
    out->paths = ARENA_NEW(arena, struct path_pattern, items->count);
    out->path_count = 0;
    for (size_t i = 0; i < items->count; i++)
        if (slice_has_any(items->all[i].pattern, "*"))
            add_pattern(out, &added, items->all[i].pattern, arena);

    size_t wildcards = size_min(out->path_count, WILDCARDS_TRIED_MAX);
    for (size_t i = 0, own = 0; i < items->count; i++) {
        const struct item *item = &items->all[i];
        if (i == 0 || item->sample != item[-1].sample)
            own = out->path_count;
        if (!any_matches(out->paths, wildcards, item->reading) &&
            !any_matches(out->paths + own, out->path_count - own, item->reading))
            add_pattern(out, &added, item->pattern, arena);
    }
    qsort(out->paths, out->path_count, sizeof *out->paths, by_text);
    map_free(&added, NULL);
}

void patterns_draft(struct scope *out, const struct sample *samples, size_t count,
                    patterns_consent *consents, void *context, struct arena *arena)
{
    struct items items = {0};
    for (size_t i = 0; i < count; i++)
        add_items(&items, &samples[i], i);
    for (size_t depth = 0; depth < DEPTH_MAX; depth++) {
        generalise(&items, depth, false, consents, context);
        generalise(&items, depth, true, consents, context);
    }
    choose(out, &items, arena);
    /* No paths would mean any path. */
    assert(out->path_count > 0);
    free(items.all);
    arena_free(&items.arena);
}
