#include "rules/setting.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    NAME_MAX_LEN = 64
};

const char *reader_place(struct reader *reader, unsigned line)
{
    const struct fields_by_line *json = reader->json;
    return !json                ? arena_printf(reader->arena, "line %u", line)
           : line < json->count ? json->names[line]
                                : "";
}

void reader_fail_at(struct reader *reader, unsigned line, const char *format, ...)
{
    struct error message;
    va_list args;
    va_start(args, format);
    vsnprintf(message.text, sizeof message.text, format, args);
    va_end(args);
    if (reader->failed)
        return;
    if (reader->json) {
        reader->json->blamed = reader_place(reader, line);
        *reader->error = message;
    } else {
        error_set(reader->error, "%u: %s", line, message.text);
    }
    reader->failed = true;
    reader->line = line;
}

unsigned setting_line(setting s)
{
    return s && config_setting_source_line(s) ? config_setting_source_line(s) : 1;
}

/* What to call a setting: its key, or for a list item the list's. */
static const char *name_of(setting s)
{
    while (s && !config_setting_name(s))
        s = config_setting_parent(s);
    return s ? config_setting_name(s) : "the file";
}

static bool is_group(setting s)
{
    return s && config_setting_is_group(s);
}

setting setting_member(setting group, const char *key)
{
    return is_group(group) ? config_setting_get_member(group, key) : NULL;
}

setting setting_require(struct reader *reader, setting group, const char *key)
{
    setting s = setting_member(group, key);
    if (s || reader->failed)
        return s;
    reader_fail(reader, group, "\"%s\" is missing", key);
    struct fields_by_line *json = reader->json;
    if (json)
        json->blamed =
            arena_printf(json->arena, "%s%s%s", json->blamed, *json->blamed ? "." : "", key);
    return NULL;
}

size_t setting_member_count(setting group)
{
    return is_group(group) ? (size_t)config_setting_length(group) : 0;
}

setting setting_member_at(setting group, size_t index)
{
    return config_setting_get_elem(group, (unsigned)index);
}

size_t setting_item_count(setting list)
{
    return !list ? 0 : config_setting_is_list(list) ? (size_t)config_setting_length(list) : 1;
}

setting setting_item(setting list, size_t index)
{
    return config_setting_is_list(list) ? setting_member_at(list, index) : list;
}

enum {
    STEM_MIN = 3
};

/* Levenshtein's distance, ignoring case, between the first NAME_MAX_LEN bytes of each. */
static size_t edit_distance(struct slice a, struct slice b)
{
    a = slice_first(a, NAME_MAX_LEN);
    b = slice_first(b, NAME_MAX_LEN);
    size_t row[NAME_MAX_LEN + 1];
    for (size_t j = 0; j <= NAME_MAX_LEN; j++)
        row[j] = j;

    for (size_t i = 0; i < a.len; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b.len; j++) {
            size_t replace = diagonal + (ascii_lower(a.data[i]) != ascii_lower(b.data[j]));
            diagonal = row[j + 1];
            row[j + 1] = size_min(replace, size_min(row[j], row[j + 1]) + 1);
        }
    }
    return row[b.len];
}

void spelling_consider(struct spelling *spelling, struct slice candidate)
{
    size_t distance = edit_distance(spelling->typed, candidate);
    if (spelling->typed.len >= STEM_MIN && slice_starts_with(candidate, spelling->typed))
        distance = size_min(distance, 2); /* leaving off the end is like two slips */
    if (spelling->nearest.len == 0 || distance < spelling->distance) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

void reader_fail_unknown(struct reader *reader, unsigned line, const char *what,
                         const struct spelling *spelling)
{
    /* Something long in the place of a name may be a pasted key, so only its start is shown. */
    struct slice shown = slice_first(spelling->typed, spelling->typed.len > 32 ? 8 : 32);
    const char *cut = shown.len < spelling->typed.len ? "..." : "";

    if (spelling->nearest.len)
        reader_fail_at(reader, line, "unknown %s \"%.*s%s\"; did you mean \"%.*s\"?", what,
                       SLICE_ARG(shown), cut, SLICE_ARG(spelling->nearest));
    else
        reader_fail_at(reader, line, "unknown %s \"%.*s%s\"; none is defined", what,
                       SLICE_ARG(shown), cut);
}

static void check_key(struct reader *reader, setting member, const char *keys)
{
    struct spelling spelling = {.typed = slice_of(config_setting_name(member))};
    struct slice key = spelling.typed;
    if (!keys) {
        if (key.len > NAME_MAX_LEN || !ascii_is_letter(key.data[0]) || !slice_is_word(key, "_-"))
            reader_fail(reader, member,
                        "a name is a letter, then up to 63 letters, digits, \"_\" and \"-\"");
        return;
    }
    if (slice_is_among(key, keys))
        return;
    for (struct slice rest = slice_of(keys); rest.len;)
        spelling_consider(&spelling, slice_split(&rest, ' '));
    reader_fail_unknown(reader, setting_line(member), "key", &spelling);
}

void setting_check_group(struct reader *reader, setting s, const char *keys)
{
    if (s && !is_group(s))
        reader_fail(reader, s, "\"%s\" takes %s", name_of(s),
                    reader->json ? "an object" : "a group: { key = value; }");
    for (size_t i = 0; i < setting_member_count(s); i++)
        check_key(reader, setting_member_at(s, i), keys);
}

static bool has_type(struct reader *reader, setting s, int type, const char *description)
{
    if (s && config_setting_type(s) != type)
        reader_fail(reader, s, "\"%s\" takes %s", name_of(s), description);
    return s && config_setting_type(s) == type;
}

struct slice setting_text(struct reader *reader, setting s)
{
    if (!has_type(reader, s, CONFIG_TYPE_STRING, "a string in double quotes"))
        return S("");
    struct slice text = slice_of(config_setting_get_string(s));
    if (slice_has_control(text))
        reader_fail(reader, s, "\"%s\" cannot hold a control character", name_of(s));
    return arena_copy(reader->arena, text);
}

struct slice setting_word(struct reader *reader, setting s)
{
    struct slice text = setting_text(reader, s);
    struct slice word = slice_trim(text);
    if (s && word.len == 0)
        reader_fail(reader, s, "\"%s\" cannot be empty", name_of(s));
    return word.len == text.len ? text : arena_copy(reader->arena, word);
}

struct words setting_words(struct reader *reader, setting list)
{
    struct words words = {.count = setting_item_count(list)};
    words.items = ARENA_NEW(reader->arena, struct slice, words.count);
    for (size_t i = 0; i < words.count; i++)
        words.items[i] = setting_word(reader, setting_item(list, i));
    return words;
}

struct networks setting_networks(struct reader *reader, setting list)
{
    struct networks networks = {.count = setting_item_count(list)};
    networks.items = ARENA_NEW(reader->arena, struct network, networks.count);
    for (size_t i = 0; i < networks.count; i++) {
        struct slice text = setting_word(reader, setting_item(list, i));
        if (!network_parse(&networks.items[i], text))
            reader_fail(reader, setting_item(list, i),
                        "\"%s\" is not a network such as \"10.20.0.0/16\", with no bit set past "
                        "the prefix",
                        text.data);
    }
    return networks;
}

bool setting_bool(struct reader *reader, setting s)
{
    return has_type(reader, s, CONFIG_TYPE_BOOL, "true or false, without quotes") &&
           config_setting_get_bool(s);
}

unsigned setting_number(struct reader *reader, setting s, unsigned min, unsigned max,
                        unsigned fallback)
{
    if (!has_type(reader, s, CONFIG_TYPE_INT, "a whole number, without quotes"))
        return fallback;
    long value = config_setting_get_int(s);
    if (value >= (long)min && value <= (long)max)
        return (unsigned)value;
    reader_fail(reader, s, "\"%s\" must be from %u to %u", name_of(s), min, max);
    return fallback;
}

struct unit {
    const char *name;
    uint64_t size;
};

/* A positive whole number and one of `units`, which end in a zeroed one. 0 if it is not that. */
static uint64_t parse_quantity(struct slice text, const struct unit *units, uint64_t count_max)
{
    struct slice digits = slice_first(text, strspn(text.data, "0123456789"));
    struct slice name = slice_trim(slice_skip(text, digits.len));
    uint64_t count = 0;
    for (const struct unit *unit = units; unit->name; unit++)
        if (slice_equal_nocase(name, slice_of(unit->name)) &&
            slice_to_number(digits, size_min(count_max, INT64_MAX / unit->size), &count))
            return count * unit->size;
    return 0;
}

uint64_t duration_parse(struct slice text)
{
    static const struct unit units[] = {{"ms", 1},      {"s", 1000},     {"m", 60000},
                                        {"h", 3600000}, {"d", 86400000}, {0}};
    return parse_quantity(text, units, UINT32_MAX);
}

uint64_t setting_duration(struct reader *reader, setting s, uint64_t fallback)
{
    if (!has_type(reader, s, CONFIG_TYPE_STRING, "a duration in quotes, such as \"30s\""))
        return fallback;
    struct slice text = setting_word(reader, s);
    uint64_t ms = duration_parse(text);
    if (!ms)
        reader_fail(reader, s,
                    "\"%s\" is not a duration such as \"30s\"; the units are ms, s, m, h, d",
                    text.data);
    return ms ? ms : fallback;
}

uint64_t setting_size(struct reader *reader, setting s)
{
    static const struct unit units[] = {{"B", 1},
                                        {"KiB", KIB},
                                        {"MiB", MIB},
                                        {"GiB", KIB * MIB},
                                        {"TiB", MIB * MIB},
                                        {"kB", 1000},
                                        {"MB", 1000000},
                                        {"GB", 1000000000},
                                        {"TB", 1000000000000},
                                        {0}};

    if (!has_type(reader, s, CONFIG_TYPE_STRING, "a size in quotes, such as \"10GiB\""))
        return 0;
    struct slice text = setting_word(reader, s);
    uint64_t bytes = parse_quantity(text, units, INT64_MAX);
    if (!bytes)
        reader_fail(reader, s,
                    "\"%s\" is not a size such as \"10GiB\": a whole number above zero, then B, "
                    "KiB, MiB, GiB, TiB, kB, MB, GB or TB",
                    text.data);
    return bytes;
}

bool is_variable_name(struct slice name)
{
    return name.len > 0 && !ascii_is_digit(name.data[0]) && slice_is_word(name, "_");
}
