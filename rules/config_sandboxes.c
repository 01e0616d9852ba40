/* The `sandboxes` list: who is on which port, under which policy. */
#include <stdio.h>

#include "rules/config_parts.h"
#include "rules/seating.h"

enum {
    VLAN_MAX = 4094,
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

struct address config_read_unicast(struct reader *reader, setting s)
{
    static const struct network loopback = {{{[10] = 0xff, 0xff, 127}}, 96 + 8};

    struct address address = {0};
    struct slice text = setting_word(reader, s);
    if (!address_parse(&address, text) || !address_is_v4(&address) ||
        address_classify(&address) == ADDRESS_INVALID || network_contains(&loopback, &address))
        reader_fail(reader, s, "\"%s\" is not one IPv4 unicast address, such as \"192.0.2.10\"",
                    text.data);
    return address;
}

static void read_address(struct reader *reader, setting s, const struct config *config,
                         struct address *address)
{
    *address = config_read_unicast(reader, s);
    struct address_text shown = address_text(address);
    if (network_contains(&config->pool, address))
        reader_fail(reader, s, "the address %s lies in the DNS pool", shown.text);
    for (size_t i = 0; i < config->upstream.resolver_count; i++)
        if (!memcmp(address, &config->upstream.resolvers[i].address, sizeof *address))
            reader_fail(reader, s, "the address %s is an upstream resolver's", shown.text);
    for (size_t i = 0; i < config->fleet.member_count; i++)
        if (!strcmp(shown.text, config->fleet.members[i].to.host.data))
            reader_fail(reader, s, "the address %s is an etcd member's", shown.text);

    const struct dhcp_settings *dhcp = &config->dhcp;
    bool is_given_out = dhcp->has_router && !memcmp(address, &dhcp->router, sizeof *address);
    for (size_t i = 0; i < dhcp->dns_count; i++)
        is_given_out |= !memcmp(address, &dhcp->dns[i], sizeof *address);
    if (is_given_out)
        reader_fail(reader, s, "the address %s is the router's or a resolver's in \"dhcp\"",
                    shown.text);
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
    spec->vlan = (uint16_t)setting_number(reader, setting_member(s, "vlan"), 1, VLAN_MAX, 0);
    spec->shares_port = setting_bool(reader, setting_member(s, "shared_port"));
    spec->inbound = config_read_inbound(reader, setting_member(s, "inbound"), config);
    read_labels(reader, setting_member(s, "labels"), spec);
}

static void read_entry(struct reader *reader, setting s, const struct config *config,
                       struct sandbox_spec *spec)
{
    if (setting_member(s, "ttl"))
        reader_fail(reader, setting_member(s, "ttl"),
                    "\"ttl\" is for sandboxes that the API makes; this one lasts while it is here");
    setting_check_group(reader, s, SANDBOX_KEYS);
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

void config_read_sandboxes(struct reader *reader, setting list, struct config *config)
{
    config->sandbox_count = setting_item_count(list);
    config->sandboxes = ARENA_NEW(reader->arena, struct sandbox_spec, config->sandbox_count);
    if (config->sandbox_count > SANDBOXES_MAX)
        reader_fail(reader, list, "a gateway has at most %d sandboxes", SANDBOXES_MAX);

    struct map by_id = {0};
    struct seating seating = {0};
    for (size_t i = 0; i < config->sandbox_count && !reader->failed; i++) {
        setting s = setting_item(list, i);
        struct sandbox_spec *spec = &config->sandboxes[i];
        spec->index = (unsigned)i;
        read_entry(reader, s, config, spec);
        if (reader->failed)
            break;

        const struct sandbox_spec *namesake = map_get(&by_id, slice_of(spec->id));
        if (namesake)
            reader_fail(reader, setting_member(s, "id"),
                        "the id %s is already used by sandbox %s, line %u", spec->id, spec->id,
                        namesake->line);
        struct clash clash = seating_check(&seating, spec);
        if (clash.other)
            reader_fail(reader, setting_member(s, clash.key),
                        "the %s is already used by sandbox %s, line %u%s", clash.what.text,
                        clash.other->id, clash.other->line, clash.remedy);
        map_put(&by_id, slice_of(spec->id), spec);
        seating_add(&seating, spec);
    }
    map_free(&by_id, NULL);
    seating_free(&seating);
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
