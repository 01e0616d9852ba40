/* From `use` to the settings that it stands for. Values go into the tree, never into text that is
 * parsed again, so none can become a setting. */
#include "rules/preset_parts.h"

enum {
    ENTRIES_MAX = 128
};

/* One entry of `use`. */
struct use {
    struct preset preset;
    struct argument arguments[PRESET_PARAMETERS_MAX];
    unsigned line;
};

static struct words values_of(const struct use *use, struct slice name)
{
    size_t i = 0;
    while (!slice_equal(slice_of(use->arguments[i].name), name)) {
        i++;
        assert(i < use->preset.parameter_count);
    }
    return use->arguments[i].values;
}

/* Writes `pattern` with each "{name}" replaced by the `turn`th value of that parameter. False if
 * one has no such value. */
static bool substitute(const struct use *use, const char *pattern, size_t turn, struct buffer *out)
{
    for (struct slice rest = slice_of(pattern); rest.len;) {
        buffer_add(out, slice_split(&rest, '{'));
        if (rest.len == 0)
            break;
        struct words values = values_of(use, slice_split(&rest, '}'));
        if (turn >= values.count)
            return false;
        buffer_add(out, values.items[turn]);
    }
    return true;
}

static config_setting_t *add(const struct use *use, config_setting_t *parent, const char *name,
                             int type)
{
    config_setting_t *s = config_setting_add(parent, name, type);
    assert(s);
    s->line = use->line;
    return s;
}

static bool copy_string(const struct use *use, setting from, size_t turn, config_setting_t *parent)
{
    assert(config_setting_type(from) == CONFIG_TYPE_STRING);
    struct buffer text = {0};
    bool is_complete = substitute(use, config_setting_get_string(from), turn, &text);
    config_setting_set_string(add(use, parent, config_setting_name(from), CONFIG_TYPE_STRING),
                              buffer_string(&text));
    buffer_free(&text);
    return is_complete;
}

static bool copy_member(const struct use *use, setting from, size_t turn, config_setting_t *group)
{
    const char *key = config_setting_name(from);
    if (!config_setting_is_list(from))
        return copy_string(use, from, strcmp(key, "host") ? 0 : turn, group);

    config_setting_t *list = add(use, group, key, CONFIG_TYPE_LIST);
    for (size_t i = 0; i < setting_item_count(from); i++)
        if (!copy_string(use, setting_item(from, i), 0, list))
            return false;
    return true;
}

/* With no paths to judge, the dot segments that apt sends to a flat archive are not refused. */
static void drop_boundless_paths(config_setting_t *group)
{
    setting paths = setting_member(group, "paths");
    if (setting_item_count(paths) == 1 && !strcmp(config_setting_get_string_elem(paths, 0), "/**"))
        config_setting_remove(group, "paths");
}

/* False, with nothing added, if the item names a parameter that has no value. */
static bool copy_item(const struct use *use, setting from, size_t turn, config_setting_t *list)
{
    config_setting_t *group = add(use, list, NULL, CONFIG_TYPE_GROUP);
    config_setting_set_hook(group, (void *)use->preset.name);
    for (size_t i = 0; i < setting_member_count(from); i++) {
        setting member = setting_member_at(from, i);
        if (!slice_is_among(slice_of(config_setting_name(member)), "when unless") &&
            !copy_member(use, member, turn, group)) {
            config_setting_remove_elem(list, (unsigned)config_setting_length(list) - 1);
            return false;
        }
    }
    drop_boundless_paths(group);
    return true;
}

static void expand_item(const struct use *use, setting item, config_setting_t *list)
{
    const char *when = preset_string(item, "when");
    const char *unless = preset_string(item, "unless");
    if ((when && !values_of(use, slice_of(when)).count) ||
        (unless && values_of(use, slice_of(unless)).count))
        return;

    /* A host that comes from a parameter gives one item for each value. */
    bool repeats = strchr(preset_string(item, "host"), '{') != NULL;
    for (size_t turn = 0; copy_item(use, item, turn, list) && repeats;)
        turn++;
}

static void expand_entry(struct reader *reader, setting entry, config_setting_t *root)
{
    bool is_group = config_setting_is_group(entry);
    setting name = is_group ? setting_require(reader, entry, "preset") : entry;
    struct use use = {.line = setting_line(entry)};
    if (!preset_open(&use.preset, reader, setting_word(reader, name), setting_line(name)))
        return;

    preset_read_arguments(reader, &use.preset, entry, use.arguments);
    for (size_t k = 0; k < setting_member_count(root) && !reader->failed; k++) {
        config_setting_t *list = config_setting_get_elem(root, (unsigned)k);
        for (size_t layer = use.preset.layer_count; layer-- > 0;) {
            setting items = setting_member(config_root_setting(&use.preset.layers[layer]),
                                           config_setting_name(list));
            for (size_t i = 0; i < setting_item_count(items); i++)
                expand_item(&use, setting_item(items, i), list);
        }
    }
    preset_close(&use.preset);
}

void preset_expand(struct reader *reader, setting use, config_t *out)
{
    config_init(out);
    config_setting_t *root = config_root_setting(out);
    config_setting_add(root, "allow", CONFIG_TYPE_LIST);
    config_setting_add(root, "deny", CONFIG_TYPE_LIST);
    config_setting_add(root, "credentials", CONFIG_TYPE_LIST);

    if (setting_item_count(use) > ENTRIES_MAX)
        reader_fail(reader, use, "\"use\" takes up to %d presets", ENTRIES_MAX);
    for (size_t i = 0; i < setting_item_count(use) && !reader->failed; i++)
        expand_entry(reader, setting_item(use, i), root);
}

const char *preset_origin(setting item)
{
    return config_setting_get_hook(item);
}
