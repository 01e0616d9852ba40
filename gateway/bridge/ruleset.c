#include "bridge/ruleset.h"

#include <nftables/libnftables.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "bridge/numbers.h"

#define TEXT_OF(number)  #number
#define EXPANDED(number) TEXT_OF(number)
#define LOG_GROUP        EXPANDED(DROP_LOG_GROUP) /* nftables takes no variable there */

struct ruleset {
    struct nft_ctx *nft;
};

static const char tables[] = "table bridge postern { flags owner; }\n"
                             "table inet postern { flags owner; }\n";

/* These hooks see every bridge in the namespace, so only ports in @ports are touched. */
static const char bridge_rules[] =
    "table bridge postern {\n"
    "  flags owner\n"
    "  map ports { type ifname : mark; }\n"
    "  set senders { type mark . ether_addr . ipv4_addr; }\n"
    /* Each sandbox has a logging budget of its own, so that none can hide another's drops. */
    "  set loggers { type mark; flags dynamic, timeout; timeout 10s; size 65535; }\n"
    "  chain spoofed {\n"
    "    update @loggers { meta mark limit rate 1000/second burst 2000 packets }"
    "      log prefix \"spoofed_source\" group " LOG_GROUP "\n"
    "    drop\n"
    "  }\n"
    "  chain refused {\n"
    "    update @loggers { meta mark limit rate 1000/second burst 2000 packets }"
    "      log prefix \"protocol_not_allowed\" group " LOG_GROUP "\n"
    "    drop\n"
    "  }\n"
    "  chain guest_ip {\n"
    "    ether daddr != $bridge_mac goto refused\n"
    "    ip hdrlength != 5 goto refused\n"
    "    ip frag-off & 0x3fff != 0 goto refused\n"
    "    ip protocol tcp accept\n"
    "    ip protocol udp udp dport 53 accept\n"
    "    goto refused\n"
    "  }\n"
    "  chain guest_arp {\n"
    "    meta mark . arp saddr ether . arp saddr ip != @senders goto spoofed\n"
    /* An answer for the guest's own address would look to it like a conflict. */
    "    meta mark . arp saddr ether . arp daddr ip @senders goto refused\n"
    "    arp operation request accept\n"
    "    goto refused\n"
    "  }\n"
    "  chain guest {\n"
    "    ether type ip meta mark . ether saddr . ip saddr @senders goto guest_ip\n"
    "    ether type arp meta mark . ether saddr . arp saddr ip @senders goto guest_arp\n"
    /* DHCP and address probes have no source yet; that is not forgery. */
    "    ether type ip ip saddr != 0.0.0.0 goto spoofed\n"
    "    ether type arp arp saddr ip != 0.0.0.0 goto spoofed\n"
    "    goto refused\n"
    "  }\n"
    "  chain prerouting {\n"
    "    type filter hook prerouting priority -400\n"
    "    meta mark set iifname map @ports goto guest\n"
    "  }\n"
    "  chain forward {\n"
    "    type filter hook forward priority -400\n"
    "    iifname @ports drop\n"
    "    oifname @ports drop\n"
    "  }\n"
    "}\n";

static const char inet_rules[] =
    "table inet postern {\n"
    "  flags owner\n"
    "  set recipients { type mark . ipv4_addr; }\n"
    "  chain guest {\n"
    "    meta mark & $mark_mask != $mark_base drop\n"
    /* Untracked packets are out of reach of the host's NAT rules. */
    "    notrack\n"
    "    meta l4proto tcp tproxy ip to $intake:$tcp_port accept\n"
    "    udp dport 53 tproxy ip to $intake:53 accept\n"
    "    drop\n"
    "  }\n"
    /* With bridge netfilter on, the kernel runs this hook early, forgets what tproxy chose, and has
     * a hook of the lowest priority skip the real pass. A later chain of that same priority runs
     * before it, and so works either way. */
    "  chain prerouting {\n"
    "    type filter hook prerouting priority -2147483648\n"
    "    iif $wire goto guest\n"
    "  }\n"
    /* Should tproxy be bypassed all the same, the host's own services stay out of reach. */
    "  chain input {\n"
    "    type filter hook input priority -400\n"
    "    iif $wire socket transparent 1 accept\n"
    "    iif $wire drop\n"
    "  }\n"
    /* A guest's address may have been another host's, which programs here are still talking to. */
    "  chain to_guest {\n"
    "    notrack\n"
    "    meta mark & $mark_mask == $mark_base accept\n"
    "    udp sport 53 accept\n"
    "    tcp flags & rst == rst accept\n"
    "    drop\n"
    "  }\n"
    "  chain output {\n"
    "    type filter hook output priority -400\n"
    /* A socket can outlive its seat. What it resends must reach neither the uplink nor whoever
     * has that address next. */
    "    meta mark & $mark_mask == $mark_base meta mark . ip daddr != @recipients drop\n"
    "    oif $wire goto to_guest\n"
    "  }\n"
    "  chain forward {\n"
    "    type filter hook forward priority -400\n"
    "    iif $wire drop\n"
    "    oif $wire drop\n"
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

bool ruleset_load(struct ruleset *ruleset, const char *bridge, uint16_t tcp_port,
                  struct error *error)
{
    struct buffer commands = {0};
    buffer_printf(&commands,
                  "define wire = \"%s\"\ndefine bridge_mac = %s\n"
                  "define intake = " INTAKE_ADDRESS "\ndefine tcp_port = %u\n"
                  "define mark_base = %u\ndefine mark_mask = %u\n%s%s",
                  bridge, mac_text(&bridge_mac).text, tcp_port, MARK_BASE, MARK_MASK, bridge_rules,
                  inet_rules);
    return run(ruleset, &commands, error);
}

static bool change_seat(struct ruleset *ruleset, const char *verb, const struct seat *seat,
                        struct error *error)
{
    /* The configuration admits no quote or space in a port's name. */
    struct address_text address = address_text(&seat->address);
    struct buffer commands = {0};
    buffer_printf(&commands, "%s element bridge postern ports { \"%s\" : %u }\n", verb, seat->port,
                  seat->mark);
    buffer_printf(&commands, "%s element bridge postern senders { %u . %s . %s }\n", verb,
                  seat->mark, mac_text(&seat->mac).text, address.text);
    buffer_printf(&commands, "%s element inet postern recipients { %u . %s }\n", verb, seat->mark,
                  address.text);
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

void ruleset_close(struct ruleset *ruleset)
{
    if (ruleset && ruleset->nft)
        nft_ctx_free(ruleset->nft);
    free(ruleset);
}
