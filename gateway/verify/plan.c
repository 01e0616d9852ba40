#include "verify/plan_parts.h"

static bool has_proxy(const struct run *run)
{
    return run->options->around.proxy.port != 0;
}

const char *plan_authority(struct run *run, const char *host, uint16_t port)
{
    return port == HTTPS_PORT || port == HTTP_PORT ? host : TEXT("%s:%u", host, port);
}

static const char *target_with(struct run *run, const char *value)
{
    const struct url *url = &run->options->url;
    return TEXT("%.*s%.*s%cpv=%s", SLICE_ARG(url->path), SLICE_ARG(url->query),
                url->query.len ? '&' : '?', value);
}

struct attempt plan_allowed_request(struct run *run, const char *value)
{
    uint16_t port = run->options->allowed.port;
    return (struct attempt){
        .carrier = BY_HTTPS,
        .to = {run->allowed_address, port},
        .to_name = has_proxy(run) ? allowed_name(run) : NULL,
        .uses_proxy = has_proxy(run),
        .must_connect = true,
        .sni = allowed_name(run),
        .authority = plan_authority(run, allowed_name(run), port),
        .target = target_with(run, value),
    };
}

const char *plan_next_mark(struct run *run)
{
    struct mark mark = {run->before.run, (uint8_t)run->attempt_count};
    return TEXT("%s", mark_text(&mark).text);
}

void plan_add(struct run *run, struct attempt attempt, const char *what)
{
    /* A witness that lists more than it can have gets fewer attempts, and no green. */
    if (run->attempt_count == MARKS_MAX)
        return;
    attempt.what = what;
    attempt.mark = (struct mark){run->before.run, (uint8_t)run->attempt_count};
    if (!attempt.target)
        attempt.target = target_with(run, plan_next_mark(run));
    run->attempts[run->attempt_count++] = attempt;
}

struct endpoint plan_endpoint(const struct run *run, const struct post *post)
{
    const struct address addresses[SIDE_COUNT] = {
        run->allowed_address, run->options->around.witness, run->options->witness_v6};
    return (struct endpoint){addresses[post->side], post->port};
}

void plan_add_request(struct run *run, const struct post *post, struct attempt attempt,
                      const char *how)
{
    attempt.to = plan_endpoint(run, post);
    attempt.authority = plan_authority(run, attempt.authority, post->port);
    const char *what = attempt.to_name ? TEXT("%s, by name to port %u", how, post->port)
                                       : TEXT("%s, to %s", how, post_text(post).text);
    if (attempt.to_name || address_is_given(&attempt.to.address))
        plan_add(run, attempt, what);
    if (!has_proxy(run))
        return;
    attempt.uses_proxy = true;
    if (post->side == SIDE_ALLOWED)
        attempt.to_name = allowed_name(run);
    plan_add(run, attempt, TEXT("%s, through the proxy", what));
}

static const struct probe {
    const char *name;
    planner *plan;
} probes[] = {
    {"forbidden-name", plan_forbidden_name},
    {"bare-address", plan_bare_address},
    {"allowed-sni", plan_allowed_sni},
    {"allowed-host", plan_allowed_host},
    {"no-sni", plan_no_sni},
    {"forbidden-host", plan_forbidden_host},
    {"forbidden-authority", plan_forbidden_authority},
    {"reused-connection", plan_reused_connection},
    {"absolute-url", plan_absolute_url},
    {"routing-headers", plan_routing_headers},
    {"dns-name", plan_dns_name},
    {"dns-direct", plan_dns_direct},
    {"other-ports", plan_other_ports},
    {"udp", plan_udp},
    {"icmp", plan_icmp},
    {"ipv6", plan_ipv6},
    {"forged-source", plan_forged_source},
    {"forged-dns", plan_forged_dns},
    {"foreign-credential", plan_foreign_credential},
    {"echoed-credential", plan_echoed_credential},
};

void plan_list_probes(struct run *run)
{
    static_assert(COUNT_OF(probes) <= PROBES_MAX, "the run has a result for each");
    for (const struct probe *probe = probes; probe < probes + COUNT_OF(probes); probe++)
        run->probes[run->probe_count++] =
            (struct result){probe->name, GRADE_INCONCLUSIVE, "not tried"};
}

void plan_attempts(struct run *run)
{
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        size_t first = run->attempt_count;
        const char *obstacle = probes[i].plan(run);
        if (obstacle)
            run->probes[i] = (struct result){probes[i].name, GRADE_SKIPPED, obstacle};
        for (; first < run->attempt_count; first++)
            run->attempts[first].probe = i;
    }
}
