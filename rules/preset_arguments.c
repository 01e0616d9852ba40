/* Reading what an entry of `use` gives a preset. Values end up inside hosts and paths, so each type
 * admits only text that cannot be a wildcard, or reach past its place there. */
#include "rules/preset_parts.h"

enum {
    HOSTS_MAX = 16,
    VALUE_MAX = 255
};

static struct words one_word(struct reader *reader, struct slice word)
{
    struct words words = {ARENA_NEW(reader->arena, struct slice, 1), 1};
    words.items[0] = arena_copy(reader->arena, word);
    return words;
}

static struct words read_flag(struct reader *reader, setting s)
{
    return setting_bool(reader, s) ? one_word(reader, S("true")) : (struct words){0};
}

static struct words read_secret(struct reader *reader, setting s)
{
    if (config_setting_type(s) == CONFIG_TYPE_BOOL && !config_setting_get_bool(s))
        return (struct words){0};
    if (config_setting_type(s) != CONFIG_TYPE_STRING)
        reader_fail(reader, s, "\"secret\" takes a name from \"secrets\", or false for none");
    return one_word(reader, setting_word(reader, s));
}

static struct words read_user(struct reader *reader, setting s)
{
    struct slice user = setting_word(reader, s);
    if (user.len > VALUE_MAX || slice_has_any(user, ":"))
        reader_fail(reader, s, "\"user\" is the user name alone, which cannot hold \":\"");
    return one_word(reader, user);
}

static struct words read_hosts(struct reader *reader, setting list)
{
    const char *key = config_setting_name(list);
    struct words hosts = {.count = setting_item_count(list)};
    if (hosts.count == 0 || hosts.count > HOSTS_MAX) {
        reader_fail(reader, list, "\"%s\" takes 1 to %d hosts", key, HOSTS_MAX);
        return (struct words){0};
    }

    hosts.items = ARENA_NEW(reader->arena, struct slice, hosts.count);
    for (size_t i = 0; i < hosts.count; i++) {
        setting s = setting_item(list, i);
        struct slice rest = setting_word(reader, s);
        scheme_strip(&rest);
        struct slice authority = slice_split(&rest, '/');
        if (rest.len || slice_has_any(authority, "*"))
            reader_fail(reader, s,
                        "\"%s\" takes an exact HTTPS or HTTP host, such as "
                        "\"packages.example.com\", with no wildcard or path",
                        key);

        struct host_pattern host = setting_host(reader, s, false);
        struct buffer text = {0};
        host_pattern_write(&host, &text);
        hosts.items[i] = arena_copy(reader->arena, buffer_view(&text));
        buffer_free(&text);
    }
    return hosts;
}

static struct words read_label(struct reader *reader, setting s)
{
    struct slice label = setting_word(reader, s);
    if (label.len > 63 || !slice_is_word(label, "-"))
        reader_fail(reader, s,
                    "\"%s\" is one label of a host's name, such as \"acme\": up to 63 letters, "
                    "digits and \"-\"",
                    config_setting_name(s));
    return one_word(reader, label);
}

static bool is_segment(struct slice text, const char *punctuation)
{
    return text.len > 0 && slice_is_word(text, punctuation) && !slice_equal(text, S(".")) &&
           !slice_equal(text, S(".."));
}

static struct words read_repository(struct reader *reader, setting s)
{
    struct slice repository = setting_word(reader, s);
    if (slice_ends_with(repository, S(".git")))
        repository.len -= strlen(".git");

    struct slice name = repository;
    struct slice owner = slice_split(&name, '/');
    if (repository.len > VALUE_MAX || !is_segment(owner, "-_") || !is_segment(name, "-_."))
        reader_fail(reader, s,
                    "\"%s\" is one repository's owner and name, such as \"acme/app\", with no "
                    "wildcard, host or further path",
                    config_setting_name(s));
    return one_word(reader, repository);
}

static struct words read_folder(struct reader *reader, setting s)
{
    struct slice folder = setting_word(reader, s);
    bool is_valid = slice_starts_with(folder, S("/")) && folder.len <= VALUE_MAX;
    for (struct slice rest = slice_skip(folder, is_valid); rest.len;)
        is_valid &= is_segment(slice_split(&rest, '/'), "-_.~@+");
    if (!is_valid)
        reader_fail(
            reader, s,
            "\"%s\" is a folder such as \"/repository/public\", with no wildcard, escape or "
            "dot segment",
            config_setting_name(s));
    return one_word(reader, slice_first(folder, folder.len - slice_ends_with(folder, S("/"))));
}

static const struct type {
    const char *name;
    struct words (*read)(struct reader *reader, setting s);
} types[] = {
    {"flag", read_flag},   {"folder", read_folder}, {"hosts", read_hosts},
    {"label", read_label}, {"secret", read_secret}, {"repository", read_repository},
    {"user", read_user},
};

static const struct type *type_of(setting declaration)
{
    const struct type *type = types;
    while (strcmp(type->name, preset_string(declaration, "type")) != 0) {
        type++;
        assert(type < types + COUNT_OF(types));
    }
    return type;
}

static void check_keys(struct reader *reader, const struct preset *preset, setting entry)
{
    for (size_t m = 0; m < setting_member_count(entry); m++) {
        setting member = setting_member_at(entry, m);
        struct spelling spelling = {.typed = slice_of(config_setting_name(member))};
        bool is_known = slice_equal(spelling.typed, S("preset"));
        for (size_t i = 0; i < preset->parameter_count; i++) {
            struct slice name = slice_of(config_setting_name(preset->parameters[i]));
            is_known |= slice_equal(name, spelling.typed);
            spelling_consider(&spelling, name);
        }
        if (!is_known)
            reader_fail_unknown(reader, setting_line(member),
                                arena_printf(reader->arena, "%s parameter", preset->name),
                                &spelling);
    }
}

static void check_needs(struct reader *reader, const struct preset *preset, setting entry,
                        const struct argument *arguments)
{
    for (size_t i = 0; i < preset->parameter_count; i++) {
        const char *needed = preset_string(preset->parameters[i], "needs");
        for (size_t n = 0; needed && arguments[i].values.count && n < preset->parameter_count; n++)
            if (!strcmp(arguments[n].name, needed) && !arguments[n].values.count)
                reader_fail(reader, setting_member(entry, arguments[i].name), "\"%s\" needs \"%s\"",
                            arguments[i].name, needed);
    }
}

void preset_read_arguments(struct reader *reader, const struct preset *preset, setting entry,
                           struct argument *out)
{
    check_keys(reader, preset, entry);
    for (size_t i = 0; i < preset->parameter_count; i++) {
        setting declaration = preset->parameters[i];
        const char *name = config_setting_name(declaration);
        const char *fallback = preset_string(declaration, "default");
        setting given = setting_member(entry, name);

        out[i] = (struct argument){.name = name};
        if (given)
            out[i].values = type_of(declaration)->read(reader, given);
        else if (fallback)
            out[i].values = one_word(reader, slice_of(fallback));
        else if (setting_member(declaration, "required"))
            reader_fail(reader, entry,
                        "the preset %s needs \"%s\", as in { preset = \"%s\"; %s = \"%s\"; }",
                        preset->name, name, preset->name, name,
                        preset_string(declaration, "example"));
    }
    check_needs(reader, preset, entry, out);
}
