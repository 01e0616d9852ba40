/* JSON as libconfig's tree, so that the API and the file pass through one validator. */
#include "rules/setting.h"

enum {
    DEPTH_MAX = 8,
    MEMBERS_MAX = 1024,
    VALUES_MAX = 32768,
    KEY_SHOWN_MAX = 64
};

struct conversion {
    struct reader *reader;
    struct buffer names;
};

static unsigned add_line(struct conversion *conversion, const char *name)
{
    struct fields_by_line *fields = conversion->reader->json;
    buffer_add(&conversion->names, slice_make(&name, sizeof name));
    fields->names = (void *)conversion->names.data;
    return (unsigned)fields->count++;
}

static int type_of(const json_t *value)
{
    static const int types[] = {
        [JSON_OBJECT] = CONFIG_TYPE_GROUP,  [JSON_ARRAY] = CONFIG_TYPE_LIST,
        [JSON_STRING] = CONFIG_TYPE_STRING, [JSON_INTEGER] = CONFIG_TYPE_INT,
        [JSON_TRUE] = CONFIG_TYPE_BOOL,     [JSON_FALSE] = CONFIG_TYPE_BOOL,
        [JSON_REAL] = CONFIG_TYPE_FLOAT,    [JSON_NULL] = CONFIG_TYPE_FLOAT, /* no key takes one */
    };
    return types[json_typeof(value)];
}

static void set_scalar(struct reader *reader, config_setting_t *s, const json_t *value)
{
    json_int_t number = json_integer_value(value);
    if (json_is_integer(value))
        config_setting_set_int(s, number < 0 ? -1 : number > INT32_MAX ? INT32_MAX : (int)number);
    else if (json_is_boolean(value))
        config_setting_set_bool(s, json_is_true(value));
    else if (json_is_string(value) && strlen(json_string_value(value)) < json_string_length(value))
        reader_fail(reader, s, "a string cannot hold NUL");
    else if (json_is_string(value))
        config_setting_set_string(s, json_string_value(value));
}

/* Some languages write an empty list as null, and for these keys absent means "any". */
static bool is_absent(const char *key, const json_t *value)
{
    return json_is_null(value) && !slice_is_among(slice_of(key), "methods paths");
}

static void fill(struct conversion *conversion, config_setting_t *s, json_t *value, unsigned depth);

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static void add_child(struct conversion *conversion, config_setting_t *parent, const char *key,
                      json_t *value, unsigned depth)
{
    struct reader *reader = conversion->reader;
    struct arena *arena = reader->json->arena;
    const char *outer = reader_place(reader, parent->line);
    unsigned line =
        add_line(conversion,
                 key ? arena_printf(arena, "%s%s%.*s", outer, *outer ? "." : "", KEY_SHOWN_MAX, key)
                     : arena_printf(arena, "%s[%d]", outer, config_setting_length(parent)));

    config_setting_t *s = config_setting_add(parent, key, type_of(value));
    if (!s) {
        reader_fail_at(reader, line, "a name is a letter, then letters, digits, \"_\" and \"-\"");
        return;
    }
    s->line = line;
    fill(conversion, s, value, depth + 1);
}

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static void fill(struct conversion *conversion, config_setting_t *s, json_t *value, unsigned depth)
{
    struct reader *reader = conversion->reader;
    if (depth > DEPTH_MAX)
        reader_fail(reader, s, "nothing is nested more than %d deep", DEPTH_MAX);
    if (json_object_size(value) > MEMBERS_MAX)
        reader_fail(reader, s, "an object has at most %d members", MEMBERS_MAX);
    if (reader->json->count > VALUES_MAX)
        reader_fail(reader, s, "a body has at most %d values", VALUES_MAX);

    set_scalar(reader, s, value);
    for (size_t i = 0; i < json_array_size(value) && !reader->failed; i++)
        add_child(conversion, s, NULL, json_array_get(value, i), depth);
    for (void *at = json_object_iter(value); at && !reader->failed;
         at = json_object_iter_next(value, at))
        if (!is_absent(json_object_iter_key(at), json_object_iter_value(at)))
            add_child(conversion, s, json_object_iter_key(at), json_object_iter_value(at), depth);
}

void setting_from_json(struct reader *reader, config_t *tree, json_t *json)
{
    struct conversion conversion = {.reader = reader};
    config_setting_t *root = config_root_setting(tree);
    add_line(&conversion, ""); /* lines start at 1 */
    root->line = add_line(&conversion, "");
    if (json_is_object(json))
        fill(&conversion, root, json, 0);
    else
        reader_fail(reader, root, "the body must be a JSON object");

    struct slice names = buffer_view(&conversion.names);
    reader->json->names =
        memcpy(arena_alloc(reader->json->arena, names.len), names.data, names.len);
    buffer_free(&conversion.names);
}

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static json_t *convert(struct reader *reader, setting s, unsigned depth)
{
    if (depth > DEPTH_MAX)
        reader_fail(reader, s, "nothing is nested more than %d deep", DEPTH_MAX);
    if (config_setting_type(s) == CONFIG_TYPE_STRING) {
        json_t *text = json_string(config_setting_get_string(s));
        if (!text)
            reader_fail(reader, s, "this text is not UTF-8");
        return text;
    }
    if (config_setting_type(s) == CONFIG_TYPE_BOOL)
        return json_boolean(config_setting_get_bool(s));
    if (config_setting_type(s) == CONFIG_TYPE_FLOAT)
        return json_real(0); /* no key takes one */
    if (config_setting_is_number(s))
        return json_integer(config_setting_get_int64(s));

    bool is_group = config_setting_is_group(s);
    json_t *json = is_group ? json_object() : json_array();
    for (int i = 0; i < config_setting_length(s) && !reader->failed; i++) {
        setting child = config_setting_get_elem(s, (unsigned)i);
        if (is_group)
            json_object_set_new(json, config_setting_name(child),
                                convert(reader, child, depth + 1));
        else
            json_array_append_new(json, convert(reader, child, depth + 1));
    }
    return json;
}

json_t *setting_to_json(struct reader *reader, setting s)
{
    return convert(reader, s, 0);
}
