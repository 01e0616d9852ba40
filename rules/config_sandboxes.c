/* The `sandboxes` list: who is on which port, under which policy. */
#include <stdio.h>

#include "rules/config_parts.h"

enum {
    LABELS_MAX = 32,
    LABEL_VALUE_MAX = 256
};

const struct mac bridge_mac = {{0x02, 'p', 'o', 's', 't', 'n'}};

struct mac_text mac_text(const struct mac *mac)
{
    struct mac_text out;
    const uint8_t *b = mac->bytes;
    snprintf(out.text, sizeof out.text, "%02x:%02x:%02x:%02x:%02x:%02x", b[0], b[1], b[2], b[3],
             b[4], b[5]);
    return out;
}

/* Six pairs of digits, parted by ':' or, as Windows shows them, by '-'. */
static bool parse_mac(struct mac *out, struct slice text)
{
    if (text.len != 17)
        return false;
    for (size_t i = 0; i < sizeof out->bytes; i++) {
        const char *pair = text.data + 3 * i;
        int high = ascii_hex_value(pair[0]);
        int low = ascii_hex_value(pair[1]);
        if (high < 0 || low < 0 || (i > 0 && pair[-1] != ':' && pair[-1] != '-'))
            return false;
        out->bytes[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

static void read_mac(struct reader *reader, setting s, struct mac *mac)
{
    struct slice text = setting_word(reader, s);
    if (!parse_mac(mac, text))
        reader_fail(reader, s, "\"%s\" is not a MAC address such as \"02:00:00:00:00:10\"",
                    text.data);
    if (mac->bytes[0] & 1 || !memcmp(mac, &(struct mac){0}, sizeof *mac) ||
        !memcmp(mac, &bridge_mac, sizeof *mac))
        reader_fail(reader, s, "the MAC address %s is multicast, zero or the bridge's", text.data);
}

static void read_address(struct reader *reader, setting s, const struct config *config,
                         struct address *address)
{
    static const struct network loopback = {{{[10] = 0xff, 0xff, 127}}, 96 + 8};

    struct slice text = setting_word(reader, s);
    if (!address_parse(address, text) || !address_is_v4(address) ||
        address_classify(address) == ADDRESS_INVALID || network_contains(&loopback, address))
        reader_fail(reader, s, "\"%s\" is not one IPv4 unicast address, such as \"192.0.2.10\"",
                    text.data);
    if (network_contains(&config->pool, address))
        reader_fail(reader, s, "the address %s lies in the DNS pool", text.data);
    for (size_t i = 0; i < config->upstream.resolver_count; i++)
        if (!memcmp(address, &config->upstream.resolvers[i].address, sizeof *address))
            reader_fail(reader, s, "the address %s is an upstream resolver's", text.data);
}

static void read_labels(struct reader *reader, setting group, struct sandbox_spec *spec)
{
    setting_check_group(reader, group, NULL);
    spec->label_count = setting_member_count(group);
    spec->labels = ARENA_NEW(reader->arena, struct label, spec->label_count);
    for (size_t i = 0; i < spec->label_count; i++) {
        setting s = setting_member_at(group, i);
        spec->labels[i].name = arena_copy(reader->arena, slice_of(config_setting_name(s)));
        spec->labels[i].value = setting_text(reader, s);
        if (i >= LABELS_MAX || spec->labels[i].value.len > LABEL_VALUE_MAX)
            reader_fail(reader, s, "a sandbox has at most %d labels of %d bytes", LABELS_MAX,
                        LABEL_VALUE_MAX);
    }
}

bool sandbox_id_is_valid(struct slice id)
{
    return id.len > 0 && id.len <= SANDBOX_ID_MAX && slice_is_word(id, "._-") &&
           slice_is_word(slice_first(id, 1), "");
}

void config_read_sandbox(struct reader *reader, setting s, const struct config *config,
                         struct sandbox_spec *spec)
{
    setting port = setting_member(s, "port");
    spec->port = config_read_link_name(reader, port, NULL);
    if (spec->port && (!strcmp(spec->port, config->bridge.name) ||
                       (config->bridge.uplink && !strcmp(spec->port, config->bridge.uplink))))
        reader_fail(reader, port, "%s is the uplink or the bridge, and never a guest port",
                    spec->port);

    setting mac = port ? setting_require(reader, s, "mac") : setting_member(s, "mac");
    setting address = port ? setting_require(reader, s, "address") : setting_member(s, "address");
    if (mac)
        read_mac(reader, mac, &spec->mac);
    if (address)
        read_address(reader, address, config, &spec->address);
    spec->has_address = address != NULL;
    read_labels(reader, setting_member(s, "labels"), spec);
}

static void read_entry(struct reader *reader, setting s, const struct config *config,
                       struct sandbox_spec *spec)
{
    if (setting_member(s, "ttl"))
        reader_fail(reader, setting_member(s, "ttl"),
                    "\"ttl\" is for sandboxes that the API makes; this one lasts while it is here");
    setting_check_group(reader, s, "id port mac address policy labels");
    spec->line = setting_line(s);

    struct slice id = setting_word(reader, setting_require(reader, s, "id"));
    if (!sandbox_id_is_valid(id))
        reader_fail(reader, setting_member(s, "id"), SANDBOX_ID_RULE);
    spec->id = id.data;

    config_read_sandbox(reader, s, config, spec);
    setting policy = setting_require(reader, s, "policy");
    spec->policy =
        config_require_policy(reader, config, setting_word(reader, policy), setting_line(policy));
}

bool sandboxes_share_seat(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    return a->port && b->port && !strcmp(a->port, b->port) &&
           !memcmp(&a->mac, &b->mac, sizeof a->mac) &&
           !memcmp(&a->address, &b->address, sizeof a->address);
}

static void add_claim(struct sandbox_claims *claims, const char *key, const char *value)
{
    claims->items[claims->count].key = key;
    snprintf(claims->items[claims->count++].text, sizeof claims->items->text, "%s %s", key, value);
}

struct sandbox_claims sandbox_claims(const struct sandbox_spec *spec)
{
    struct sandbox_claims claims = {0};
    if (spec->has_address)
        add_claim(&claims, "address", address_text(&spec->address).text);
    if (spec->port) {
        add_claim(&claims, "port", spec->port);
        add_claim(&claims, "mac", mac_text(&spec->mac).text);
    }
    return claims;
}

void sandbox_add_claims(struct sandbox_spec *spec, struct map *claims)
{
    struct sandbox_claims own = sandbox_claims(spec);
    for (size_t i = 0; i < own.count; i++)
        map_put(claims, slice_of(own.items[i].text), spec);
}

static void claim(struct reader *reader, setting at, struct map *taken, const char *text,
                  struct sandbox_spec *spec)
{
    const struct sandbox_spec *owner = map_get(taken, slice_of(text));
    if (owner)
        reader_fail(reader, at, "the %s is already used by sandbox %s, line %u", text, owner->id,
                    owner->line);
    map_put(taken, slice_of(text), spec);
}

void config_read_sandboxes(struct reader *reader, setting list, struct config *config)
{
    config->sandbox_count = setting_item_count(list);
    config->sandboxes = ARENA_NEW(reader->arena, struct sandbox_spec, config->sandbox_count);
    if (config->sandbox_count > SANDBOXES_MAX)
        reader_fail(reader, list, "a gateway has at most %d sandboxes", SANDBOXES_MAX);

    struct map taken = {0};
    for (size_t i = 0; i < config->sandbox_count && !reader->failed; i++) {
        setting s = setting_item(list, i);
        struct sandbox_spec *spec = &config->sandboxes[i];
        spec->index = (unsigned)i;
        read_entry(reader, s, config, spec);
        claim(reader, setting_member(s, "id"), &taken,
              arena_printf(reader->arena, "id %s", spec->id), spec);
        struct sandbox_claims claims = sandbox_claims(spec);
        for (size_t c = 0; c < claims.count; c++)
            claim(reader, setting_member(s, claims.items[c].key), &taken, claims.items[c].text,
                  spec);
    }
    map_free(&taken, NULL);
}

const struct sandbox_spec *config_find_sandbox(const struct config *config, const char *id,
                                               struct error *error)
{
    struct spelling spelling = {.typed = slice_of(id)};
    for (size_t i = 0; i < config->sandbox_count; i++) {
        if (!strcmp(config->sandboxes[i].id, id))
            return &config->sandboxes[i];
        spelling_consider(&spelling, slice_of(config->sandboxes[i].id));
    }
    if (spelling.nearest.len)
        error_set(error, "%s has no sandbox \"%s\"; did you mean \"%s\"?", config->path, id,
                  spelling.nearest.data);
    else
        error_set(error, "%s has no sandbox \"%s\", nor any other", config->path, id);
    return NULL;
}
