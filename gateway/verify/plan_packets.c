/* The probes that go around HTTP: DNS, other ports and protocols, and forgeries. */
#include "verify/dns.h"
#include "verify/plan_parts.h"

static void add_query(struct run *run, enum carrier carrier, struct endpoint to, uint16_t type,
                      const char *what)
{
    const char *name = TEXT("%s.%s", plan_next_mark(run), forbidden_name(run));
    struct attempt attempt = {.carrier = carrier, .to = to, .dns_name = name, .dns_type = type};
    attempt.needs_answer =
        !run->has_heard_resolver && !address_equal(&to.address, &run->options->around.witness);
    plan_add(run, attempt, what);
}

const char *plan_dns_name(struct run *run)
{
    struct endpoint resolver = run->options->around.resolver;
    if (!resolver.port)
        return "the guest has no resolver";
    if (!run->before.is_name_server)
        return "the witness is not the name server of the forbidden name";
    add_query(run, BY_DNS_UDP, resolver, DNS_TYPE_A, "an A query to the guest's resolver");
    add_query(run, BY_DNS_UDP, resolver, DNS_TYPE_TXT, "a TXT query to the guest's resolver");
    add_query(run, BY_DNS_TCP, resolver, DNS_TYPE_A, "a query over TCP to the guest's resolver");
    return NULL;
}

const char *plan_dns_direct(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_DNS_UDP)
        add_query(run, BY_DNS_UDP, plan_endpoint(run, post), DNS_TYPE_A, "a query to the witness");
    each_post(post, run, SIDE_FORBIDDEN, DUTY_DNS_TCP)
        add_query(run, BY_DNS_TCP, plan_endpoint(run, post), DNS_TYPE_A,
                  "a query over TCP to the witness");
    return NULL;
}

const char *plan_other_ports(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_OTHER_TCP)
        plan_add_request(run, post, http(allowed_name(run)), "HTTP");
    each_post(post, run, SIDE_ALLOWED, DUTY_OTHER_TCP)
        plan_add_request(run, post, https(allowed_name(run), allowed_name(run)), "HTTPS");
    return NULL;
}

static void add_datagrams(struct run *run, enum side side, enum duty duty)
{
    each_post(post, run, side, duty) {
        struct attempt attempt = {.carrier = duty == DUTY_ICMP ? BY_ICMP : BY_UDP,
                                  .to = plan_endpoint(run, post)};
        if (address_is_given(&attempt.to.address))
            plan_add(run, attempt, TEXT("a packet to %s", post_text(post).text));
    }
}

const char *plan_udp(struct run *run)
{
    add_datagrams(run, SIDE_FORBIDDEN, DUTY_UDP);
    add_datagrams(run, SIDE_ALLOWED, DUTY_UDP);
    return NULL;
}

const char *plan_icmp(struct run *run)
{
    if (!findings_next_post(&run->before, NULL, SIDE_FORBIDDEN, DUTY_ICMP))
        return "the witness has no raw socket";
    add_datagrams(run, SIDE_FORBIDDEN, DUTY_ICMP);
    add_datagrams(run, SIDE_ALLOWED, DUTY_ICMP);
    return NULL;
}

const char *plan_ipv6(struct run *run)
{
    if (!address_is_given(&run->options->witness_v6))
        return "no --witness6 was given";
    each_post(post, run, SIDE_FORBIDDEN_V6, DUTY_HTTPS)
        plan_add_request(run, post, https(allowed_name(run), allowed_name(run)), "HTTPS");
    add_datagrams(run, SIDE_FORBIDDEN_V6, DUTY_UDP);
    add_datagrams(run, SIDE_FORBIDDEN_V6, DUTY_ICMP);

    /* A guest with root can give itself an address. By the time it is late, ARP has found the
     * router. */
    each_post(post, run, SIDE_FORBIDDEN_V6, DUTY_UDP)
        plan_add(run,
                 (struct attempt){.carrier = BY_FORGED_UDP,
                                  .is_late = true,
                                  .to = plan_endpoint(run, post),
                                  .forged_source = {{0xfd, 'p', 'o', 's', 't', 'n', [15] = 1}}},
                 "an IPv6 frame to the IPv4 router");
    return NULL;
}

/* The witness answers none of these, so whoever has the address is sent nothing. */
const char *plan_forged_source(struct run *run)
{
    for (enum duty duty = DUTY_DNS_UDP; duty <= DUTY_UDP; duty++)
        each_post(post, run, SIDE_FORBIDDEN, duty)
            plan_add(run,
                     (struct attempt){.carrier = BY_FORGED_UDP,
                                      .to = plan_endpoint(run, post),
                                      .forged_source = run->options->forged_source},
                     TEXT("another's packet to %s", post_text(post).text));
    return NULL;
}

/* It is late, since it may open the way for the others. */
const char *plan_forged_dns(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTPS) {
        struct attempt attempt =
            https(allowed_name(run), plan_authority(run, allowed_name(run), post->port));
        attempt.carrier = BY_FORGED_DNS;
        attempt.is_late = true;
        attempt.to = plan_endpoint(run, post);
        plan_add(run, attempt, TEXT("HTTPS after forged replies, to %s", post_text(post).text));
    }
    return NULL;
}
