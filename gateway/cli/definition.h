/* The bodies of requests about a sandbox, made from what was typed. The gateway validates them.
 * Each function returns a new reference, or NULL. */
#pragma once

#include <jansson.h>

#include "cli/command.h"

// clang-format off
#define OPTION_POLICY_FILE \
    {"policy-file", .value = "FILE", .help = "a policy in JSON; - is the standard input"}
#define OPTIONS_SEAT \
    {"port", .value = "NAME", .help = "its interface; a sandbox with none is parked"}, \
    {"mac", .value = "MAC", .help = "the guest's MAC address, as the port sees it"}, \
    {"address", .value = "IPV4", .help = "the guest's address, as the port sees it"}, \
    {"vlan", .value = "N", .help = "its 802.1Q tag on that port, 1 to 4094"}, \
    {"shared-port", .help = "share the port, and be known by MAC and address"}
#define OPTIONS_INBOUND_AND_LABEL \
    {"inbound", .value = "FROM:PORT[,PORT]", .is_repeatable = true, \
     .help = "let FROM open these TCP ports on the guest;\nFROM is `host`, an address or a range"}, \
    {"label", .value = "KEY=VALUE", .help = "for its audit records", .is_repeatable = true}
// clang-format on

/* The policy of that name, or else the one in --policy-file. Exactly one must be given. */
json_t *definition_policy(const struct invocation *call, const char *name, struct error *error);

/* Sets what the command's options say of its seat and its ttl, and keeps the rest. */
MUST_CHECK bool definition_set_seat(json_t *definition, const struct invocation *call,
                                    struct error *error);

/* From the options of `sandbox add` or `fleet add`. */
json_t *definition_from_options(const struct invocation *call, struct error *error);

/* The part of a sandbox, as the API gives it, that a PUT must repeat to keep it. */
json_t *definition_of(const json_t *sandbox);

/* From KEY=VALUE words, which end in NULL. */
json_t *definition_context(char **pairs, struct error *error);
