/* `fleet`: the etcd that a gateway follows, and the most that it may grant there. */
#include "rules/config_parts.h"

enum {
    ETCD_PORT = 2379,
    PREFIX_MAX = 128,
    SEALING_KEYS_MAX = 8,
    GRACE_MIN_MS = 2000,
    GRACE_DEFAULT_MS = 5 * 60 * 1000,
    GRACE_MAX_MS = 7 * 24 * 60 * 60 * 1000
};

/* As etcdctl takes it, with or without the scheme and the port. */
static bool parse_member(struct service_url *url, struct slice text, struct arena *arena)
{
    slice_strip_prefix(&text, S("https://"));
    text.len -= slice_ends_with(text, S("/"));
    bool has_port = slice_has_any(text, ":") && !slice_ends_with(text, S("]"));
    const char *whole = has_port
                            ? arena_printf(arena, "https://%.*s/", SLICE_ARG(text))
                            : arena_printf(arena, "https://%.*s:%d/", SLICE_ARG(text), ETCD_PORT);
    return !slice_has_any(text, "/?") && service_url_parse(url, slice_of(whole), arena);
}

static void read_members(struct reader *reader, setting s, struct fleet_settings *fleet)
{
    struct words words = setting_words(reader, s);
    if (words.count == 0 || words.count > ETCD_MEMBERS_MAX)
        reader_fail(reader, s, "\"etcd\" takes 1 to %d members", ETCD_MEMBERS_MAX);
    fleet->members = ARENA_NEW(reader->arena, struct service_url, words.count);
    fleet->member_count = words.count;
    for (size_t i = 0; i < words.count; i++)
        if (!parse_member(&fleet->members[i], words.items[i], reader->arena))
            reader_fail(reader, setting_item(s, i),
                        "\"%s\" is not an etcd member with TLS, such as \"etcd1.example.com:2379\"",
                        words.items[i].data);
}

static const char *read_prefix(struct reader *reader, setting s)
{
    struct slice prefix = s ? setting_word(reader, s) : S("/postern/");
    if (prefix.len > PREFIX_MAX || !slice_is_word(prefix, "/._-"))
        reader_fail(reader, s, "\"prefix\" is up to %d letters, digits and /._-", PREFIX_MAX);
    return slice_ends_with(prefix, S("/")) ? prefix.data
                                           : arena_printf(reader->arena, "%s/", prefix.data);
}

static void read_keys(struct reader *reader, setting group, struct config *config)
{
    struct fleet_settings *fleet = &config->fleet;
    fleet->ca = config_read_path(reader, config, setting_require(reader, group, "ca"), NULL);
    fleet->certificate =
        config_read_path(reader, config, setting_require(reader, group, "certificate"), NULL);
    fleet->key = config_read_path(reader, config, setting_require(reader, group, "key"), NULL);

    setting sealing = setting_require(reader, group, "sealing_key");
    fleet->sealing_keys = setting_words(reader, sealing);
    if (fleet->sealing_keys.count == 0 || fleet->sealing_keys.count > SEALING_KEYS_MAX)
        reader_fail(reader, sealing, "\"sealing_key\" takes 1 to %d files", SEALING_KEYS_MAX);
    for (size_t i = 0; i < fleet->sealing_keys.count; i++)
        fleet->sealing_keys.items[i] =
            slice_of(config_read_path(reader, config, setting_item(sealing, i), NULL));
}

void config_read_fleet(struct reader *reader, setting group, struct config *config)
{
    if (!group)
        return;
    struct fleet_settings *fleet = &config->fleet;
    setting_check_group(reader, group,
                        "etcd ca certificate key sealing_key name prefix grace networks");
    read_members(reader, setting_require(reader, group, "etcd"), fleet);
    read_keys(reader, group, config);
    fleet->prefix = read_prefix(reader, setting_member(group, "prefix"));
    fleet->networks = setting_networks(reader, setting_member(group, "networks"));

    setting name = setting_member(group, "name");
    fleet->name = name ? setting_word(reader, name).data : NULL;
    if (name && !sandbox_id_is_valid(slice_of(fleet->name)))
        reader_fail(reader, name, GATEWAY_NAME_RULE);

    setting grace = setting_member(group, "grace");
    fleet->grace_ms = setting_duration(reader, grace, GRACE_DEFAULT_MS);
    if (fleet->grace_ms < GRACE_MIN_MS || fleet->grace_ms > GRACE_MAX_MS)
        reader_fail(reader, grace, "\"grace\" is from 2 seconds to 7 days");
}

bool fleet_has_same_source(const struct fleet_settings *a, const struct fleet_settings *b)
{
    for (size_t i = 0; i < a->member_count && i < b->member_count; i++)
        if (!slice_equal(a->members[i].authority, b->members[i].authority))
            return false;
    return a->member_count == b->member_count &&
           slice_equal(slice_of(a->name), slice_of(b->name)) &&
           slice_equal(slice_of(a->prefix), slice_of(b->prefix));
}
