/* What comes with an allowed request: a credential, the guest's own credentials, and networks.
 *
 * Rules can share out the readings of one request and together allow it. These are different: one
 * clause must cover all its readings. So two clauses can grant less than one with both their paths.
 */
#include "rules/diff_site.h"
#include "rules/slots.h"

/* The reaches of several clauses. */
struct covers {
    struct path_set *items;
    size_t count;
};

static struct covers no_covers(struct site *site)
{
    size_t room = site->old.clause_count + site->new.clause_count;
    comparison_spend(site->comparison, room * sizeof(struct path_set) * STEPS_PER_SCRATCH_BYTE);
    return (struct covers){ARENA_NEW(&site->scratch, struct path_set, room)};
}

static bool is_within_one(struct site *site, struct path_set set, struct covers covers)
{
    for (size_t i = 0; i < covers.count && comparison_spend(site->comparison, set.word_count); i++)
        if (path_set_is_within(set, covers.items[i]))
            return true;
    return false;
}

/* Whether a path in the class `written` could have a reading in the class `read`. No origin changes
 * what precedes the first byte that can be read in two ways. */
static bool may_be_read_as(const struct path_class *written, const struct path_class *read)
{
    return !written->is_single &&
           (slice_starts_with(read->stem, written->stem) ||
            (!read->is_single && slice_starts_with(written->stem, read->stem)));
}

/* Whether some request could have all its readings in `set`, but not all in any one cover. */
static bool may_straddle(struct site *site, struct path_set set, struct covers covers)
{
    struct comparison *c = site->comparison;
    struct path_set readings = site_both(site, set, set);
    size_t first = path_set_next(set, CLASS_FIRST_PATH);
    for (size_t w = first; w != NO_CLASS && !comparison_is_over(c); w = path_set_next(set, w + 1)) {
        const struct path_class *written = path_space_class(&site->space, w);
        if (written->is_single)
            continue;
        path_set_remove(readings, set);
        for (size_t r = first; r != NO_CLASS && comparison_spend(c, 4 + written->stem.len / 16);
             r = path_set_next(set, r + 1))
            path_set_put(readings, r, may_be_read_as(written, path_space_class(&site->space, r)));
        if (!is_within_one(site, readings, covers))
            return true;
    }
    return false;
}

/* Whether there may be a request that has all its readings in `set`, and that none of the covers
 * covers. `*example` is then one that bears out the claim, or NULL if none was found. */
static bool escapes(struct site *site, struct path_set set, struct covers covers,
                    struct claim claim, const struct example **example)
{
    if (path_set_is_empty(set) || is_within_one(site, set, covers) ||
        comparison_is_over(site->comparison))
        return false;

    struct path_set bare = site_both(site, set, set);
    for (size_t i = 0; i < covers.count; i++)
        path_set_remove(bare, covers.items[i]);
    bool is_bare = !path_set_is_empty(bare);
    if (!is_bare && !may_straddle(site, set, covers))
        return false;

    struct trial *trial = ARENA_NEW(&site->scratch, struct trial, 1);
    *example = site_try_set(site, is_bare ? bare : set, claim, trial) ? &trial->example : NULL;
    return true;
}

static bool is_newly_sent(const struct site *site, const struct trial *trial, const void *binding)
{
    const struct binding *old = trial->old.binding;
    return trial->new.binding == binding &&
           !(old && bindings_send_alike(site->comparison, old, binding)) &&
           !comparison_is_over(site->comparison);
}

static const char *describe_slot(struct site *site, const struct binding *binding)
{
    if (binding->kind == SLOT_NONE)
        return "a client certificate";
    if (binding->kind == SLOT_SIGV4)
        return arena_printf(&site->scratch, "an AWS signature for %s in %s",
                            binding->service.len ? binding->service.data : "any service",
                            binding->region.len ? binding->region.data : "any region");
    if (binding->kind == SLOT_QUERY)
        return arena_printf(&site->scratch, "the query key %.99s", binding->slot.data);
    if (binding->kind == SLOT_BASIC)
        return arena_printf(&site->scratch, "the password of %.*s",
                            SLICE_ARG(slice_first(binding->prefix, 99)));
    return arena_printf(&site->scratch, "the header %.99s: %.*s...", binding->slot.data,
                        SLICE_ARG(slice_first(binding->prefix, 99)));
}

static const char *describe_extras(struct site *site, const struct binding *binding)
{
    bool has_both = binding->secret.len && binding->certificate.len;
    return arena_printf(&site->scratch, "%s%s%s%s%s", has_both ? ", with the certificate " : "",
                        has_both ? binding->certificate.data : "",
                        binding->secret.len && !binding->masks ? ", unmasked in replies" : "",
                        binding->grant.text.len ? ", for" : "",
                        binding->grant.text.len ? binding->grant.text.data : "");
}

static void compare_binding(struct site *site, const struct clause *clause)
{
    struct comparison *c = site->comparison;
    const struct binding *binding = clause->binding;
    struct covers covers = no_covers(site);
    for (size_t i = 0; i < site->old.clause_count && !comparison_is_over(c); i++) {
        const struct clause *old = &site->old.clauses[i];
        if (old->binding && bindings_send_alike(c, old->binding, binding))
            covers.items[covers.count++] =
                site_both(site, site->old.allowed, site_reach(site, &site->old, old));
    }

    const struct example *example;
    struct path_set set = site_both(site, site->new.allowed, site_reach(site, &site->new, clause));
    if (escapes(site, set, covers, (struct claim){is_newly_sent, binding}, &example))
        comparison_note(
            c, "credential", example, "%ssends the secret %s %s %s, as %s%s", comparison_gained(c),
            (binding->secret.len ? binding->secret : binding->certificate).data,
            covers.count ? "with some requests to" : "to", site_name(site, &binding->host),
            describe_slot(site, binding), describe_extras(site, binding));
}

static bool keeps_guest_credentials(const struct clause *clause)
{
    return clause->rule && clause->rule->keeps_guest_credentials;
}

static bool is_removed_by_old(const struct site *site, const struct trial *trial,
                              const void *only_if_kept)
{
    (void)site;
    return trial->old.bindings && !(only_if_kept && trial->new.bindings);
}

/* Whether, of the requests in `set` that no cover covers, `old` may remove the guest's credentials
 * from one: because a binding covers it, or because no rule keeps them. */
static bool may_be_removed(struct site *site, struct path_set set, struct covers covers,
                           struct claim claim, const struct example **example)
{
    const struct side *old = &site->old;
    bool may = false;
    *example = NULL;
    for (size_t i = 0; i < old->clause_count && !*example; i++)
        if (old->clauses[i].binding && !comparison_is_over(site->comparison))
            may |= escapes(site, site_both(site, set, site_reach(site, old, &old->clauses[i])),
                           covers, claim, example);

    for (size_t i = 0; i < old->clause_count; i++)
        if (keeps_guest_credentials(&old->clauses[i]))
            covers.items[covers.count++] = site_reach(site, old, &old->clauses[i]);
    return *example || escapes(site, set, covers, claim, example) || may;
}

/* `set` is where `new` keeps them, unless one of its bindings covers the request. */
static void compare_keeping(struct site *site, struct path_set set)
{
    struct covers covers = no_covers(site);
    for (size_t i = 0; i < site->new.clause_count; i++)
        if (site->new.clauses[i].binding)
            covers.items[covers.count++] = site_reach(site, &site->new, &site->new.clauses[i]);

    const struct example *example;
    if (may_be_removed(site, site_both(site, set, site->shared), covers,
                       (struct claim){is_removed_by_old, site}, &example))
        comparison_note(site->comparison, "guest_credentials", example,
                        "%skeeps the guest's own credentials on requests to %s",
                        comparison_gained(site->comparison), site_name(site, NULL));
}

/* Whether `new` removes, with the guest's credentials, whatever is in the slot of `binding`. */
static bool clears_slot(struct site *site, const struct binding *binding)
{
    struct comparison *c = site->comparison;
    struct slice slot = binding->slot;
    bool is_query = binding->kind == SLOT_QUERY;
    if (!comparison_spend(c, 200 + 8 * slot.len))
        return true;
    if (is_query)
        slot = slice_of(arena_printf(&site->scratch, "?%s", slot.data));

    for (const struct binding *other = site->new.bindings; other &&comparison_spend(c, slot.len);
         other = other->next)
        if (other->kind == binding->kind &&
            (is_query ? query_key_is(slot, other->slot) : slot_name_matches(other->slot, slot)))
            return true;
    return is_query ? slot_is_credential_parameter(slot)
                    : slot_is_credential_header(slot) || comparison_new_strips(c, slot);
}

/* A binding's slot is cleared on the whole host, so moving it elsewhere frees the slot. */
static void compare_slots(struct site *site)
{
    struct comparison *c = site->comparison;
    for (const struct binding *binding = site->old.bindings; binding && !comparison_is_over(c);
         binding = binding->next) {
        const struct example *example;
        if (!clears_slot(site, binding) &&
            may_be_removed(site, site->shared, no_covers(site), (struct claim){is_removed_by_old},
                           &example))
            comparison_note(
                c, "guest_credentials", example, "%skeeps the guest's own %s %s on requests to %s",
                comparison_gained(c), binding->slot.data,
                binding->kind == SLOT_QUERY ? "query key" : "header", site_name(site, NULL));
    }
}

static void compare_guest_credentials(struct site *site)
{
    if (!site->old.bindings)
        return;
    if (!site->new.bindings) {
        compare_keeping(site, site->all);
        return;
    }
    for (size_t i = 0; i < site->new.clause_count && !comparison_is_over(site->comparison); i++)
        if (keeps_guest_credentials(&site->new.clauses[i]))
            compare_keeping(site, site_reach(site, &site->new, &site->new.clauses[i]));
    compare_slots(site);
}

void networks_add_edges(struct networks networks, struct buffer *edges)
{
    /* IPv4 addresses are a gap in any IPv6 network around them. This is the first past that gap. */
    static const struct address past_v4 = {{[9] = 1}};
    for (size_t i = 0; i < networks.count; i++) {
        const struct network *network = &networks.items[i];
        buffer_add(edges, MAP_KEY(network->first));
        if (network_contains(network, &past_v4))
            buffer_add(edges, MAP_KEY(past_v4));

        struct address next = network->first;
        unsigned carry = 1U << (7 - (network->bits + 7) % 8);
        for (size_t at = (network->bits + 7U) / 8; at-- > 0; carry >>= 8) {
            carry += next.bytes[at];
            next.bytes[at] = (uint8_t)carry;
        }
        buffer_add(edges, MAP_KEY(next));
    }
}

static bool grants_address(const struct side *side, struct request request,
                           const struct address *address)
{
    if (side->is_unread)
        request = (struct request){request.destination, S(""), S("")};
    return judge_grants_address(side->policy, &request, address);
}

static bool is_newly_granted(const struct site *site, const struct trial *trial,
                             const void *address)
{
    return grants_address(&site->new, trial->request, address) &&
           (trial->old.fault.reason || !grants_address(&site->old, trial->request, address));
}

static const struct network *network_with(struct site *site, const struct clause *clause,
                                          const struct address *address)
{
    struct networks networks = clause->rule ? clause->rule->networks : (struct networks){0};
    for (size_t i = 0; comparison_spend(site->comparison, 6) && i < networks.count; i++)
        if (network_contains(&networks.items[i], address))
            return &networks.items[i];
    return NULL;
}

static void compare_address(struct site *site, const struct address *address)
{
    struct comparison *c = site->comparison;
    struct covers covers = no_covers(site);
    for (size_t i = 0; i < site->old.clause_count; i++)
        if (network_with(site, &site->old.clauses[i], address))
            covers.items[covers.count++] = site_both(
                site, site->old.allowed, site_reach(site, &site->old, &site->old.clauses[i]));

    for (size_t i = 0; i < site->new.clause_count; i++) {
        const struct clause *clause = &site->new.clauses[i];
        const struct network *network = network_with(site, clause, address);
        const struct example *example;
        if (network && !comparison_is_over(c) &&
            escapes(site, site_both(site, site->new.allowed, site_reach(site, &site->new, clause)),
                    covers, (struct claim){is_newly_granted, address}, &example))
            comparison_note(c, "network", example, "%slets requests to %s reach addresses in %s",
                            comparison_gained(c), site_name(site, &clause->rule->host),
                            network_text(network).text);
    }
}

static void add_edges(const struct side *side, struct buffer *edges)
{
    for (size_t i = 0; i < side->clause_count; i++)
        if (side->clauses[i].rule)
            networks_add_edges(side->clauses[i].rule->networks, edges);
}

static void compare_networks(struct site *site)
{
    struct buffer edges = {0};
    add_edges(&site->new, &edges);
    if (buffer_len(&edges))
        add_edges(&site->old, &edges);
    comparison_spend(site->comparison, buffer_len(&edges));

    const struct address *addresses = (const void *)edges.data;
    size_t count = buffer_len(&edges) / sizeof *addresses;
    for (size_t i = 0; i < count && !comparison_is_over(site->comparison); i++)
        compare_address(site, &addresses[i]);
    buffer_free(&edges);
}

void compare_grants(struct site *site)
{
    if (destination_is_internal(&site->to))
        return; /* the gateway answers it, and sends nothing on */
    for (size_t i = 0; i < site->new.clause_count && !comparison_is_over(site->comparison); i++)
        if (site->new.clauses[i].binding)
            compare_binding(site, &site->new.clauses[i]);
    compare_guest_credentials(site);
    compare_networks(site);
}
