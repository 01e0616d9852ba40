/* What a new configuration grants beyond its policies. Nothing here says where a secret is kept. */
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>

#include "rules/diff_parts.h"
#include "rules/seating.h"
#include "rules/standing.h"

/* As with policies, gains are looked for, and then again in reverse to find the losses. */
struct review {
    struct diff *diff;
    const struct config *old, *new;
    bool is_reversed;
    const char *gained; /* what to put before the verb for something that only `new` does */
    struct arena arena;
};

PRINTF_LIKE(4, 5)
static void note(struct review *review, const char *subject, const char *kind, const char *format,
                 ...)
{
    char summary[512];
    va_list args;
    va_start(args, format);
    vsnprintf(summary, sizeof summary, format, args);
    va_end(args);
    diff_add(review->diff, !review->is_reversed, subject, &(struct finding){kind, summary});
}

static const char *subject_of(struct review *review, const char *what, const char *name)
{
    return arena_printf(&review->arena, "%s %s", what, name);
}

static bool are_texts_equal(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static void review_policies(struct review *review)
{
    for (size_t i = 0; i < review->new->policy_count; i++) {
        struct stance new = {review->new, review->new->policies[i]};
        struct stance old = {review->old, config_find_policy(review->old, new.policy->name)};
        const char *subject = subject_of(review, "policy", new.policy->name.data);
        if (!old.policy)
            note(review, subject, "policy",
                 review->is_reversed                       ? "is removed"
                 : review->new->role == CONFIG_OF_PROPOSAL ? "is new"
                                                           : "is new, and the API can grant it");
        else if (!review->is_reversed)
            diff_policies(review->diff, subject, old, new);
    }
}

/* Sandboxes that are given another policy. */
struct move {
    const char *subject; /* the first of them, under which the changes are listed */
    bool is_wider, is_narrower;
};

/* A change within a named policy is reviewed as that policy's. */
static bool is_move(const struct policy *old, const struct policy *new)
{
    return slice_equal(new->name, S(INLINE_POLICY)) ? !slice_equal(old->key, new->key)
                                                    : !slice_equal(old->name, new->name);
}

static void review_move(struct review *review, struct map *moves, const char *subject,
                        const struct policy *old, const struct policy *new)
{
    const struct policy *key[] = {old, new};
    struct move *move = map_get(moves, MAP_KEY(key));
    if (!move) {
        struct stance from = {review->old, old};
        struct stance to = {review->new, new};
        diff_policies(review->diff, subject, from, to);
        move = ARENA_NEW(&review->arena, struct move, 1);
        *move = (struct move){subject, diff_is_wider(from, to), diff_is_wider(to, from)};
        map_put(moves, MAP_KEY(key), move);
    } else if (move->is_wider || move->is_narrower) {
        const char *summary = arena_printf(&review->arena, "goes from the policy %s to %s, like %s",
                                           old->name.data, new->name.data, move->subject);
        diff_add(review->diff, move->is_wider, subject, &(struct finding){"policy", summary});
    }
}

static void review_sandboxes(struct review *review)
{
    struct map by_id = {0};
    for (size_t i = 0; i < review->old->sandbox_count; i++)
        map_put(&by_id, slice_of(review->old->sandboxes[i].id), &review->old->sandboxes[i]);

    struct map moves = {0}; /* by the two policies */
    for (size_t i = 0; i < review->new->sandbox_count; i++) {
        const struct sandbox_spec *new = &review->new->sandboxes[i];
        const struct sandbox_spec *old = map_get(&by_id, slice_of(new->id));
        const char *subject = subject_of(review, "sandbox", new->id);
        if (!old && review->is_reversed)
            note(review, subject, "sandbox", "is removed");
        else if (!old)
            note(review, subject, "sandbox", "is new, with the policy %s", new->policy->name.data);
        else if (!review->is_reversed && is_move(old->policy, new->policy))
            review_move(review, &moves, subject, old->policy, new->policy);
        if (!review->is_reversed)
            diff_inbound(review->diff, subject, old ? old->inbound : (struct openings){0},
                         new->inbound);
    }
    map_free(&by_id, NULL);
    map_free(&moves, NULL);
}

static struct seating *seating_of(struct review *review, struct map *seatings, const char *gateway)
{
    struct seating *seating = map_get(seatings, slice_of(gateway ? gateway : "-"));
    if (!seating)
        map_put(seatings, slice_of(gateway ? gateway : "-"),
                seating = ARENA_NEW(&review->arena, struct seating, 1));
    return seating;
}

static void release_seating(void *seating)
{
    seating_free(seating);
}

/* A guest stays at its port, whichever sandbox is given that. */
static void review_handovers(struct review *review)
{
    struct map seatings = {0}; /* by gateway */
    for (size_t i = 0; i < review->old->sandbox_count; i++) {
        struct sandbox_spec *old = &review->old->sandboxes[i];
        seating_add(seating_of(review, &seatings, old->gateway), old);
    }

    struct map moves = {0};
    for (size_t i = 0; i < review->new->sandbox_count && !review->is_reversed; i++) {
        const struct sandbox_spec *new = &review->new->sandboxes[i];
        const struct seating *seating = seating_of(review, &seatings, new->gateway);
        struct arena arena = {0};
        for (const struct sandbox_spec **old = seating_displaced_by(seating, new, &arena); *old;
             old++) {
            const char *subject =
                arena_printf(&review->arena, "%s%s%s", sandbox_place(new).text,
                             new->gateway ? " of " : "", new->gateway ? new->gateway : "");
            diff_inbound(review->diff, subject, (*old)->inbound, new->inbound);
            if (is_move((*old)->policy, new->policy))
                review_move(review, &moves, subject, (*old)->policy, new->policy);
        }
        arena_free(&arena);
    }
    map_free(&seatings, release_seating);
    map_free(&moves, NULL);
}

static const char *host_text(struct review *review, const struct host_pattern *host)
{
    struct buffer text = {0};
    host_pattern_write(host, &text);
    const char *copy = arena_copy(&review->arena, buffer_view(&text)).data;
    buffer_free(&text);
    return copy;
}

static bool has_host(const struct host_pattern *hosts, size_t count,
                     const struct host_pattern *host)
{
    for (size_t i = 0; i < count; i++)
        if (hosts[i].scheme == host->scheme && hosts[i].wildcard == host->wildcard &&
            hosts[i].port == host->port && slice_equal(hosts[i].name, host->name))
            return true;
    return false;
}

static bool runs_command(const struct secret_spec *spec)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        if (spec->parts[i].kind == SOURCE_COMMAND)
            return true;
    return false;
}

/* A new secret goes nowhere until a policy binds it, or it lists hosts. But it is read at once. */
static void review_secret(struct review *review, const struct secret_spec *new)
{
    const struct secret_spec *old = config_find_secret(review->old, slice_of(new->name));
    const char *subject = subject_of(review, "secret", new->name);
    if (old && !review->is_reversed && !slice_equal(old->identity, new->identity))
        note(review, subject, "credential", "comes from another source, so it is a new credential");
    if (!old && runs_command(new))
        note(review, subject, "credential", "%sruns a command on the gateway", review->gained);
    if (old && !grant_includes(&old->grant, &new->grant))
        note(review, subject, "credential", "%smints tokens for%s", review->gained,
             new->grant.text.len ? new->grant.text.data : " whatever a binding asks");

    for (size_t i = 0; i < new->host_count; i++)
        if (!old || !has_host(old->hosts, old->host_count, &new->hosts[i]))
            note(review, subject, "credential", "%slets an inline policy bind it to %s",
                 review->gained, host_text(review, &new->hosts[i]));
}

/* The login is sent for any secret that is kept there, whether or not a policy binds that. */
static void review_vault(struct review *review)
{
    const struct secret_spec *old = review->old->vault.login;
    const struct secret_spec *new = review->new->vault.login;
    if (new && !old)
        note(review, "vault", "credential", "%ssends a login to a server", review->gained);
    else if (new && !review->is_reversed && !slice_equal(old->identity, new->identity))
        note(review, "vault", "credential", "has another server, namespace or login");
}

static void review_networks(struct review *review)
{
    struct networks old = review->old->upstream.networks;
    struct networks new = review->new->upstream.networks;
    struct buffer edges = {0};
    networks_add_edges(old, &edges);
    networks_add_edges(new, &edges);

    const struct address *addresses = (const void *)edges.data;
    for (size_t n = 0; n < new.count; n++) {
        bool is_new = false;
        for (size_t i = 0; i < buffer_len(&edges) / sizeof *addresses && !is_new; i++)
            is_new = network_contains(&new.items[n], &addresses[i]) &&
                     !networks_contain(old, &addresses[i]);
        if (is_new)
            note(review, "upstream.networks", "network",
                 "%slets any allowed name reach addresses in %s", review->gained,
                 network_text(&new.items[n]).text);
    }
    buffer_free(&edges);
}

/* Notes each word that is only in `new`, as in "trusts WORD". */
static void review_words(struct review *review, const char *subject, const char *kind,
                         const char *verb, struct words old, struct words new)
{
    for (size_t i = 0; i < new.count; i++)
        if (!words_contain(old, new.items[i]))
            note(review, subject, kind, "%s%s %s", review->gained, verb, new.items[i].data);
}

static const char *endpoint_text(struct review *review, const struct endpoint *endpoint)
{
    return arena_printf(&review->arena, address_is_v4(&endpoint->address) ? "%s:%u" : "[%s]:%u",
                        address_text(&endpoint->address).text, endpoint->port);
}

/* An empty list stands for the system's, which could be anything. */
static struct words or_else(struct review *review, struct words words, const char *fallback)
{
    struct slice *only = ARENA_NEW(&review->arena, struct slice, 1);
    *only = slice_of(fallback);
    return words.count ? words : (struct words){only, 1};
}

static struct words resolvers_of(struct review *review, const struct config *config)
{
    struct words words = {ARENA_NEW(&review->arena, struct slice, RESOLVERS_MAX)};
    for (; words.count < config->upstream.resolver_count; words.count++)
        words.items[words.count] =
            slice_of(endpoint_text(review, &config->upstream.resolvers[words.count]));
    return or_else(review, words, "that the system names");
}

/* A proxy may be what holds traffic back, or what lets it past the address guard. So any change of
 * route is a widening. */
static void review_proxy(struct review *review)
{
    const char *subject = "upstream.proxy";
    const struct proxy *old = &review->old->upstream.proxy;
    const struct proxy *new = &review->new->upstream.proxy;
    bool is_same = slice_equal(old->host, new->host) && old->port == new->port;
    if (!is_same && !review->is_reversed && !new->host.len)
        note(review, subject, "proxy", "connects directly, and no longer through a proxy");
    else if (!is_same && !review->is_reversed)
        note(review, subject, "proxy", "connects through %s, port %u", new->host.data, new->port);
    if (!is_same)
        return;

    if (old->by_address && !new->by_address)
        note(review, subject, "proxy", "%slets the proxy resolve names", review->gained);
    if (new->secret && !(old->secret && are_texts_equal(old->secret->name, new->secret->name) &&
                         slice_equal(old->user, new->user)))
        note(review, subject, "credential", "%slogs in as %s, with the secret %s", review->gained,
             new->user.data, new->secret->name);

    for (size_t i = 0; i < new->exception_count; i++)
        if (!has_host(old->exceptions, old->exception_count, &new->exceptions[i]))
            diff_add(
                review->diff, true, subject,
                &(struct finding){
                    "proxy", arena_printf(&review->arena, "%sgoes around the proxy for %s",
                                          review->gained, host_text(review, &new->exceptions[i]))});
}

static void review_upstream(struct review *review)
{
    review_networks(review);
    review_words(review, "upstream.trust", "trust", "trusts the roots in",
                 or_else(review, review->old->upstream.trust, "the system's bundle"),
                 or_else(review, review->new->upstream.trust, "the system's bundle"));
    review_words(review, "upstream.resolvers", "resolver", "believes the resolver",
                 resolvers_of(review, review->old), resolvers_of(review, review->new));
    review_proxy(review);
}

/* Whether `outer` matches every name that `inner` does. It may say no of two intricate patterns. */
static bool port_pattern_covers(struct slice outer, struct slice inner)
{
    struct slice stem = slice_first(outer, slice_find(outer, "*?["));
    if (!slice_has_any(inner, "*?["))
        return fnmatch(outer.data, inner.data, 0) == 0;
    return slice_equal(outer, inner) ||
           (slice_equal(slice_skip(outer, stem.len), S("*")) && slice_starts_with(inner, stem));
}

static void review_ports(struct review *review)
{
    struct words old = review->old->bridge.ports;
    struct words new = review->new->bridge.ports;
    for (size_t n = 0; n < new.count; n++) {
        bool is_covered = false;
        for (size_t o = 0; o < old.count && !is_covered; o++)
            is_covered = port_pattern_covers(old.items[o], new.items[n]);
        if (!is_covered)
            note(review, "bridge.ports", "port", "%slets the API attach %s", review->gained,
                 new.items[n].data);
    }

    const char *uplink = review->old->bridge.uplink;
    if (uplink && !are_texts_equal(uplink, review->new->bridge.uplink) &&
        config_offers_port(review->new, uplink))
        note(review, "bridge.uplink", "port", "%slets the API attach %s", review->gained, uplink);
}

static void review_ceiling(struct review *review)
{
    struct stance old = {review->old, review->old->control.ceiling};
    struct stance new = {review->new, review->new->control.ceiling};
    if (old.policy && !new.policy)
        note(review, "control.ceiling", "ceiling", "%sholds the API to the policy %s",
             review->is_reversed ? "" : "no longer ", old.policy->name.data);
    else if (old.policy && !review->is_reversed && !slice_equal(old.policy->name, new.policy->name))
        diff_policies(review->diff, "control.ceiling", old, new);
}

static void review_callers(struct review *review)
{
    const struct config *old = review->old;
    const struct config *new = review->new;
    if (!new->control.listen.port)
        return;

    const char *listen = endpoint_text(review, &new->control.listen);
    if (!are_texts_equal(listen, endpoint_text(review, &old->control.listen)))
        note(review, "control.listen", "listener", "%sserves the API on %s", review->gained,
             listen);
    if (!are_texts_equal(old->control.client_ca, new->control.client_ca))
        note(review, "control.client_ca", "trust", "%strusts the callers certified by %s",
             review->gained, new->control.client_ca);

    review_words(review, "control.admins", "caller", "takes changes from", old->control.admins,
                 new->control.admins);
    for (size_t i = 0; i < new->control.readers.count; i++) {
        struct slice name = new->control.readers.items[i];
        if (!words_contain(old->control.readers, name) && !words_contain(old->control.admins, name))
            note(review, "control.readers", "caller", "%slets %s read", review->gained, name.data);
    }
}

static void review_fleet(struct review *review)
{
    const struct fleet_settings *old = &review->old->fleet;
    const struct fleet_settings *new = &review->new->fleet;
    if (!new->member_count)
        return;
    if (!fleet_has_same_source(old, new) || !are_texts_equal(old->ca, new->ca))
        note(review, "fleet", "fleet", "%stakes sandboxes from %s under %s", review->gained,
             new->members[0].authority.data, new->prefix);
    if (old->member_count && new->grace_ms > old->grace_ms)
        note(review, "fleet.grace", "fleet", "%sstays open for %llu s without etcd", review->gained,
             (unsigned long long)new->grace_ms / 1000);
    for (size_t i = 0; i < new->networks.count; i++)
        if (!networks_include(old->networks, &new->networks.items[i]))
            note(review, "fleet.networks", "network", "%slets the fleet's rules reach %s",
                 review->gained, network_text(&new->networks.items[i]).text);
}

static void review_all(struct review review)
{
    review_policies(&review);
    review_sandboxes(&review);
    review_handovers(&review);
    for (size_t i = 0; i < review.new->secret_count; i++)
        review_secret(&review, &review.new->secrets[i]);
    review_vault(&review);
    review_upstream(&review);
    review_ports(&review);
    review_ceiling(&review);
    review_callers(&review);
    review_fleet(&review);
    arena_free(&review.arena);
}

void diff_configs(struct diff *diff, const struct config *old, const struct config *new)
{
    review_all((struct review){diff, old, new, .gained = ""});
    review_all((struct review){diff, new, old, .is_reversed = true, .gained = "no longer "});
}
