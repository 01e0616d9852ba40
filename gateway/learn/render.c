#include "learn/render.h"

#include <inttypes.h>

#include "rules/syntax.h"

enum {
    INDENT = 2,
    WIDTH = 100
};

/* NULL if some text is not UTF-8. Empty lists and groups are left out. */
static json_t *from_setting(const config_setting_t *setting)
{
    if (config_setting_type(setting) == CONFIG_TYPE_STRING)
        return json_string(config_setting_get_string(setting));
    if (config_setting_type(setting) == CONFIG_TYPE_BOOL)
        return json_boolean(config_setting_get_bool(setting));
    if (config_setting_is_number(setting))
        return json_integer(config_setting_get_int64(setting));

    json_t *json = config_setting_is_group(setting) ? json_object() : json_array();
    for (int i = 0; i < config_setting_length(setting); i++) {
        const config_setting_t *part = config_setting_get_elem(setting, (unsigned)i);
        if (config_setting_is_aggregate(part) && config_setting_length(part) == 0)
            continue;
        if (json_is_array(json) ? json_array_append_new(json, from_setting(part))
                                : json_object_set_new(json, part->name, from_setting(part))) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static bool says(const json_t *group, const char *key, const char *value)
{
    return slice_equal(slice_of(json_string_value(json_object_get(group, key))), slice_of(value));
}

/* In a deny, a scheme or port that is left out means any, so there they stay. */
static void drop_defaults(json_t *list, bool is_deny)
{
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach(list, index, item) {
        struct slice host = slice_of(json_string_value(json_object_get(item, "host")));
        struct slice usual = is_deny                                    ? S("")
                             : slice_strip_prefix(&host, S("https://")) ? S(":443")
                             : slice_starts_with(host, S("http://"))    ? S(":80")
                                                                        : S("");
        host.len -= slice_ends_with(host, usual) ? usual.len : 0;
        json_object_set_new(item, "host", json_stringn(host.data, host.len));

        if (says(item, "header", "Authorization") && says(item, "prefix", "Bearer "))
            json_object_del(item, "header");
        if (says(item, "prefix", "") || !json_object_get(item, "header"))
            json_object_del(item, "prefix");
        if (json_object_size(item) == 1)
            json_array_set(list, index, json_object_get(item, "host"));
    }
}

static json_t *size_json(uint64_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; unit + 1 < COUNT_OF(units) && size % KIB == 0; unit++)
        size /= KIB;
    return json_sprintf("%" PRIu64 "%s", size, units[unit]);
}

json_t *render_json(const struct policy *policy, struct error *error)
{
    config_t tree;
    if (!syntax_parse(&tree, policy->text, error))
        return NULL;
    json_t *json = from_setting(config_root_setting(&tree));
    config_destroy(&tree);
    if (!json) {
        error_set(error, "the policy holds text that is not UTF-8");
        return NULL;
    }

    drop_defaults(json_object_get(json, "allow"), false);
    drop_defaults(json_object_get(json, "deny"), true);
    drop_defaults(json_object_get(json, "credentials"), false);
    if (policy->limits.bytes_up)
        json_object_set_new(json_object_get(json, "limits"), "bytes_up",
                            size_json(policy->limits.bytes_up));
    if (!json_object_get(json, "allow"))
        json_object_set_new(json, "allow", json_array());
    return json;
}

static void write_scalar(struct buffer *out, const json_t *value)
{
    if (json_is_string(value))
        policy_write_string(out, slice_of(json_string_value(value)));
    else if (json_is_integer(value))
        buffer_add_decimal(out, (uint64_t)json_integer_value(value));
    else
        buffer_add(out, json_is_true(value) ? S("true") : S("false"));
}

static void write_value(struct buffer *out, const char *key, json_t *value, int depth);

/* At a `depth` below 0, all goes on one line. */
static void write_break(struct buffer *out, int depth)
{
    if (depth < 0)
        buffer_add_char(out, ' ');
    else
        buffer_printf(out, "\n%*s", INDENT * depth, "");
}

static void write_parts(struct buffer *out, json_t *value, int depth, bool holds_rules)
{
    const char *brackets = json_is_object(value) ? "{}" : holds_rules ? "()" : "[]";
    int inner = depth < 0 ? depth : depth + 1;
    buffer_add_char(out, brackets[0]);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        write_break(out, inner);
        write_value(out, json_object_iter_key(at), json_object_iter_value(at), inner);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        write_break(out, inner);
        write_value(out, NULL, json_array_get(value, i), inner);
        if (i + 1 < json_array_size(value))
            buffer_add_char(out, ',');
    }
    write_break(out, depth);
    buffer_add_char(out, brackets[1]);
}

/* The policy and its lists of rules always take several lines; the rest, when one is too short. */
static void write_value(struct buffer *out, const char *key, json_t *value, int depth)
{
    bool holds_rules =
        depth == 1 && json_is_array(value) && !slice_equal(slice_of(key), S("strip"));
    struct buffer line = {0};
    if (key)
        buffer_printf(&line, "%s = ", key);
    size_t key_len = buffer_len(&line);
    bool has_parts = json_is_object(value) || json_is_array(value);
    if (has_parts)
        write_parts(&line, value, -1, holds_rules);
    else
        write_scalar(&line, value);

    if (has_parts && depth >= 0 &&
        (depth == 0 || holds_rules || (size_t)(INDENT * depth) + buffer_len(&line) >= WIDTH)) {
        buffer_add(out, slice_first(buffer_view(&line), key_len));
        write_parts(out, value, depth, holds_rules);
    } else {
        buffer_add(out, buffer_view(&line));
    }
    if (key)
        buffer_add_char(out, ';');
    buffer_free(&line);
}

void render_text(const char *name, json_t *policy, struct buffer *out)
{
    write_value(out, name, policy, 0);
    buffer_add_char(out, '\n');
}
