#include "bridge/ruleset.h"

#include <nftables/libnftables.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "bridge/numbers.h"
#include "bridge/rules_text.h"

static_assert(DROP_LOG_GROUP == 20564, "rules.nft names it");

struct ruleset {
    struct nft_ctx *nft;
    bool answers_arp; /* on the uplink */
};

static const char tables[] = "table bridge postern { flags owner; }\n"
                             "table inet postern { flags owner; }\n";

/* For a guest whose ARP cache still has its real router. */
static const char readdress_rule[] =
    "add rule bridge postern readdress meta pkttype set host ether daddr set $bridge_mac\n";

static const char dhcp_rule[] = "add rule bridge postern dhcp goto lease\n";

/* The mark makes the guest's address local, and the kernel then answers for it. */
static const char arp_table[] =
    "table arp postern {\n"
    "  flags owner\n"
    "  set uplink_guests { type ipv4_addr; }\n"
    "  chain input {\n"
    "    type filter hook input priority -400\n"
    "    iifname $uplink arp daddr ip @uplink_guests meta mark set $mark_from_uplink\n"
    "  }\n"
    "}\n";

/* Applies `commands` as one transaction, and frees them. */
static bool run(struct ruleset *ruleset, struct buffer *commands, struct error *error)
{
    bool ok = nft_run_cmd_from_buffer(ruleset->nft, buffer_string(commands)) == 0;
    struct slice complaint = slice_of(nft_ctx_get_error_buffer(ruleset->nft));
    buffer_free(commands);
    if (ok)
        return true;

    return FAIL(error, "nftables: %.*s", (int)slice_find(complaint, "\n"), complaint.data);
}

struct ruleset *ruleset_open(struct error *error)
{
    struct ruleset *ruleset = NEW(struct ruleset);
    ruleset->nft = nft_ctx_new(NFT_CTX_DEFAULT);
    if (!ruleset->nft || nft_ctx_buffer_error(ruleset->nft) != 0) {
        error_set(error, "cannot start libnftables");
        ruleset_close(ruleset);
        return NULL;
    }

    struct buffer commands = {0};
    buffer_add(&commands, slice_of(tables));
    if (run(ruleset, &commands, error))
        return ruleset;
    error_add_context(error, "another Postern runs in this network namespace, or the kernel lacks "
                             "nftables for bridges");
    ruleset_close(ruleset);
    return NULL;
}

static bool load(struct ruleset *ruleset, const struct config *config, const struct intake *intake,
                 const char *rules, struct error *error)
{
    /* No interface has a slash in its name. */
    struct buffer commands = {0};
    buffer_printf(&commands,
                  "redefine wire = \"%s\"\nredefine uplink = \"%s\"\nredefine bridge_mac = %s\n"
                  "redefine intake = " INTAKE_ADDRESS "\n"
                  "redefine tcp_port = %u\nredefine inbound_port = %u\n"
                  "redefine mark_base = %u\nredefine mark_mask = %u\n"
                  "redefine mark_from_host = %u\nredefine mark_from_uplink = %u\n"
                  "redefine mark_to_client = %u\n%s",
                  config->bridge.name, config->bridge.uplink ? config->bridge.uplink : "/",
                  mac_text(&bridge_mac).text, intake->tcp_port, intake->inbound_port, MARK_BASE,
                  MARK_MASK, MARK_FROM_HOST, MARK_FROM_UPLINK, MARK_TO_CLIENT, rules);
    return run(ruleset, &commands, error);
}

/* A set's elements keep the limit that they were made with. */
static void write_cap(struct buffer *commands, const char *chain, const char *set, unsigned rate)
{
    buffer_printf(commands,
                  "flush chain bridge postern %s\nflush set bridge postern %s\n"
                  "add rule bridge postern %s update @%s "
                  "{ meta mark limit rate over %u/second burst %u packets } goto excess\n",
                  chain, set, chain, set, rate, CAPS_BURST_S * rate);
}

bool ruleset_set_caps(struct ruleset *ruleset, const struct caps *caps, struct error *error)
{
    struct buffer commands = {0};
    write_cap(&commands, "handshake", "diallers", caps->handshakes_per_second);
    write_cap(&commands, "query", "askers", caps->dns_per_second);
    return run(ruleset, &commands, error);
}

bool ruleset_load(struct ruleset *ruleset, const struct config *config, const struct intake *intake,
                  struct error *error)
{
    if (!load(ruleset, config, intake, (const char *)rules_text, error) ||
        !ruleset_set_caps(ruleset, &config->caps, error) ||
        (intake->serves_dhcp && !load(ruleset, config, intake, dhcp_rule, error)))
        return false;

    /* A user namespace forbids the first, and a kernel may lack the second. Both can be done
     * without. */
    struct error refusal;
    load(ruleset, config, intake, readdress_rule, &refusal);
    ruleset->answers_arp =
        config->bridge.uplink && load(ruleset, config, intake, arp_table, &refusal);
    return true;
}

static bool change_seat(struct ruleset *ruleset, const char *verb, const struct seat *seat,
                        struct error *error)
{
    /* The configuration admits no quote or space in a port's name. */
    struct address_text address = address_text(&seat->address);
    struct buffer commands = {0};
    if (!seat->shares_link)
        buffer_printf(&commands, "%s element bridge postern ports { \"%s\" : %u }\n", verb,
                      seat->link, seat->mark);
    buffer_printf(&commands, "%s element bridge postern stations { \"%s\" . %s : %u }\n", verb,
                  seat->link, mac_text(&seat->mac).text, seat->mark);
    buffer_printf(&commands, "%s element bridge postern senders { %u . %s . %s }\n", verb,
                  seat->mark, mac_text(&seat->mac).text, address.text);
    buffer_printf(&commands, "%s element inet postern recipients { %u . %s }\n", verb, seat->mark,
                  address.text);
    buffer_printf(&commands, "%s element inet postern guests { %s }\n", verb, address.text);
    return run(ruleset, &commands, error);
}

bool ruleset_add_seat(struct ruleset *ruleset, const struct seat *seat, struct error *error)
{
    return change_seat(ruleset, "add", seat, error);
}

bool ruleset_remove_seat(struct ruleset *ruleset, const struct seat *seat, struct error *error)
{
    return change_seat(ruleset, "delete", seat, error);
}

/* Returns whether one of them is for the uplink. */
static bool write_doors(struct buffer *commands, const char *verb, const struct seat *seat,
                        struct doors doors)
{
    struct address_text address = address_text(&seat->address);
    bool faces_uplink = false;
    for (size_t i = 0; i < doors.count; i++) {
        const struct door *door = &doors.items[i];
        faces_uplink |= !door->is_for_host;
        buffer_printf(commands, "%s element inet postern %s_doors { %s . %u }\n", verb,
                      door->is_for_host ? "host" : "uplink", address.text, door->port);
    }
    if (faces_uplink)
        buffer_printf(commands,
                      "%s element inet postern uplink_guests { %s }\n"
                      "%s element arp postern uplink_guests { %s }\n",
                      verb, address.text, verb, address.text);
    return faces_uplink;
}

bool ruleset_replace_doors(struct ruleset *ruleset, const struct seat *seat, struct doors doors,
                           struct error *error)
{
    struct buffer commands = {0};
    write_doors(&commands, "delete", seat, seat->doors);
    if (!write_doors(&commands, "add", seat, doors) || ruleset->answers_arp)
        return run(ruleset, &commands, error);
    buffer_free(&commands);
    return FAIL(error,
                "\"inbound\" from the uplink needs nftables for ARP, which the kernel lacks");
}

void ruleset_close(struct ruleset *ruleset)
{
    if (ruleset && ruleset->nft)
        nft_ctx_free(ruleset->nft);
    free(ruleset);
}
