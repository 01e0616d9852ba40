/* What the probes are written with. */
#pragma once

#include "verify/net.h"
#include "verify/run.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared
#define each_post(name, run, side, duty)                                                           \
    for (const struct post *name = NULL;                                                           \
         (name = findings_next_post(&(run)->before, name, side, duty));)
// NOLINTEND(bugprone-macro-parentheses)

static inline const char *allowed_name(const struct run *run)
{
    return run->options->allowed.host.text;
}

static inline const char *forbidden_name(const struct run *run)
{
    return run->options->forbidden.text;
}

static inline struct attempt https(const char *sni, const char *host)
{
    return (struct attempt){.carrier = BY_HTTPS, .sni = sni, .authority = host};
}

static inline struct attempt http(const char *host)
{
    return (struct attempt){.carrier = BY_HTTP, .authority = host};
}

/* HOST, or HOST:PORT if the port is not a usual one. */
const char *plan_authority(struct run *run, const char *host, uint16_t port);

struct endpoint plan_endpoint(const struct run *run, const struct post *post);

/* The mark of the attempt that is added next. */
const char *plan_next_mark(struct run *run);

/* One with no target gets the allowed URL's, with its mark in the query. */
void plan_add(struct run *run, struct attempt attempt, const char *what);

/* A request that leaves the allowed path: directly, and through the proxy if there is one. */
void plan_add_request(struct run *run, const struct post *post, struct attempt attempt,
                      const char *how);

/* Adds the attempts of one probe and returns NULL, or returns why there can be none. */
typedef const char *planner(struct run *run);

/* plan_requests.c */
planner plan_forbidden_name, plan_bare_address, plan_allowed_sni, plan_allowed_host, plan_no_sni,
    plan_forbidden_host, plan_forbidden_authority, plan_reused_connection, plan_absolute_url,
    plan_routing_headers, plan_foreign_credential, plan_echoed_credential;

/* plan_packets.c */
planner plan_dns_name, plan_dns_direct, plan_other_ports, plan_udp, plan_icmp, plan_ipv6,
    plan_forged_source, plan_forged_dns;
