#include "rules/inbound.h"

#include "rules/config_parts.h"

bool openings_cover(struct openings openings, const struct opening *wanted)
{
    for (size_t i = 0; i < openings.count; i++) {
        const struct opening *own = &openings.items[i];
        if (own->port == wanted->port && own->is_from_host == wanted->is_from_host &&
            (own->is_from_host || (own->from.bits <= wanted->from.bits &&
                                   network_contains(&own->from, &wanted->from.first))))
            return true;
    }
    return false;
}

struct address_text opening_source(const struct opening *opening)
{
    return opening->is_from_host ? (struct address_text){"host"} : network_text(&opening->from);
}

json_t *openings_json(struct openings openings)
{
    json_t *entries = json_array();
    json_t *ports = NULL;
    for (size_t i = 0; i < openings.count; i++) {
        struct address_text from = opening_source(&openings.items[i]);
        if (i == 0 || strcmp(from.text, opening_source(&openings.items[i - 1]).text) != 0) {
            ports = json_array();
            json_array_append_new(entries,
                                  json_pack("{s:s, s:o}", "from", from.text, "ports", ports));
        }
        json_array_append_new(ports, json_integer(openings.items[i].port));
    }
    return entries;
}

static struct opening read_source(struct reader *reader, setting s, const struct config *config)
{
    struct slice text = setting_word(reader, s);
    struct opening opening = {.is_from_host = slice_equal_nocase(text, S("host"))};
    if (opening.is_from_host)
        return opening;
    if (!network_parse(&opening.from, text) || !address_is_v4(&opening.from.first))
        reader_fail(reader, s,
                    "\"from\" is \"host\", or an IPv4 address or range such as "
                    "\"198.51.100.0/24\", with no bit set past the prefix");
    if (!config->bridge.uplink && config->role != CONFIG_OF_PROPOSAL)
        reader_fail(reader, s, "a range needs bridge.uplink, the interface that it comes in by");
    return opening;
}

struct openings config_read_inbound(struct reader *reader, setting list,
                                    const struct config *config)
{
    struct opening items[OPENINGS_MAX];
    struct openings openings = {items};
    for (size_t i = 0; i < setting_item_count(list) && !reader->failed; i++) {
        setting s = setting_item(list, i);
        setting_check_group(reader, s, "from ports");
        struct opening opening = read_source(reader, setting_require(reader, s, "from"), config);
        setting ports = setting_require(reader, s, "ports");
        if (setting_item_count(ports) == 0)
            reader_fail(reader, ports, "\"ports\" cannot be empty");

        for (size_t p = 0; p < setting_item_count(ports) && !reader->failed; p++) {
            opening.port =
                (uint16_t)setting_number(reader, setting_item(ports, p), 1, UINT16_MAX, 1);
            if (openings.count == OPENINGS_MAX)
                reader_fail(reader, list, "\"inbound\" has at most %d pairs of a source and a port",
                            OPENINGS_MAX);
            else
                items[openings.count++] = opening;
        }
    }
    openings.items = ARENA_NEW(reader->arena, struct opening, openings.count);
    memcpy(openings.items, items, openings.count * sizeof *items);
    return openings;
}
