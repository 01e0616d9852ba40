/* Holding a proposal to what a gateway's file is held to, and putting it through the same diff. */
#include <stdlib.h>

#include "fleet/proposal.h"

/* One that was unusable before may stay so. */
static bool check_policies(struct proposal *proposal, struct error *error)
{
    map_each(at, &proposal->policy_sources) {
        const struct policy *policy = config_find_policy(&proposal->new.config, shelf_name(at));
        if (!proposal_keep(proposal, json_stringn(policy->text.data, policy->text.len)))
            return FAIL(error, "%s: the policy %s has text that is not UTF-8",
                        (const char *)at->value, policy->name.data);
    }
    catalog_settle(&proposal->new);
    map_each(at, &proposal->new.refusals) {
        const struct refusal *refusal = at->value;
        struct slice name = shelf_name(at);
        const char *path = map_get(&proposal->policy_sources, name);
        if (path)
            return FAIL(error, "%s:%u: %s", path, refusal->line, refusal->error.text);
        if (config_find_policy(&proposal->old.config, name))
            return FAIL(error, "the policy %.*s, which is in etcd, would no longer hold: %s",
                        SLICE_ARG(name), refusal->error.text);
    }
    return true;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp((*(struct member *const *)a)->id, (*(struct member *const *)b)->id);
}

static void sort_members(struct proposal *proposal)
{
    size_t count = 0;
    proposal->sorted = ARENA_NEW(&proposal->arena, struct member *, proposal->members.count + 1);
    map_each(at, &proposal->members)
        proposal->sorted[count++] = at->value;
    qsort(proposal->sorted, count, sizeof(struct member *), compare_ids);
}

static struct standing *stand(const struct catalog *catalog, const struct member *member,
                              const struct placement *placement, struct error *error)
{
    struct standing *standing =
        catalog_standing(catalog, member->id, placement->definition, placement->narrowed_to, error);
    if (standing)
        standing->spec.gateway = placement->gateway;
    return standing;
}

/* A CA that only an older key opens is sealed again, which is how that key is retired. */
static bool check_ca(struct proposal *proposal, struct member *member, struct error *error)
{
    const struct fleet_keys *keys = &proposal->session->keys;
    bool is_stale = false;
    if (!member->after.sealed_ca)
        return true;
    struct ca *ca = fleet_keys_unseal(keys, member->after.sealed_ca, member->id, &is_stale, error);
    if (!ca)
        return FAIL(error, "%s; `postern fleet rotate-ca` would give it a new one",
                    arena_copy(&proposal->arena, slice_of(error->text)).data);
    if (is_stale)
        member->after.sealed_ca = fleet_keys_seal(keys, ca, member->id, &proposal->arena);
    ca_free(ca);
    return true;
}

void proposal_survey(struct proposal *proposal)
{
    sort_members(proposal);
    for (struct member **at = proposal->sorted; *at; at++) {
        struct member *member = *at;
        struct error error;
        if (member->before.gateway && !member->problem &&
            !(member->was = stand(&proposal->old, member, &member->before, &error)))
            member->problem = arena_copy(&proposal->arena, slice_of(error.text)).data;
    }
}

static bool check_member(struct proposal *proposal, struct member *member, struct error *error)
{
    if (!member->after.gateway || (!member->source && !member->was))
        return true;
    if (member->narrowed_revision && !member->before.narrowed_to && !member->lifts_narrowing)
        return FAIL(
            error,
            "its narrowing cannot be read, and would be lost; `postern fleet reset` lifts it");
    member->gets_new_ca = !member->after.sealed_ca;
    member->will_be = stand(&proposal->new, member, &member->after, error);
    return member->will_be && (!member->source || check_ca(proposal, member, error));
}

static bool blame(const struct member *member, struct error *error)
{
    if (!member->source)
        return FAIL_CONTEXT(error, "sandbox %s, which is in etcd, would no longer fit", member->id);
    return FAIL_CONTEXT(error, "%s%ssandbox %s", member->source, *member->source ? ": " : "",
                        member->id);
}

static struct site *site_of(const struct proposal *proposal, const struct placement *placement)
{
    return placement->gateway ? map_get(&proposal->sites, slice_of(placement->gateway)) : NULL;
}

static bool take_seat(struct site *site, struct member *member, struct error *error)
{
    struct sandbox_spec *spec = &member->will_be->spec;
    struct clash clash = seating_check(&site->seating, spec);
    if (clash.other && member->source)
        return FAIL(error, "the %s is already used on %s by sandbox %s%s", clash.what.text,
                    site->name, clash.other->id, clash.remedy);
    seating_add(&site->seating, spec);
    return true;
}

/* Those that stay as they are go first, so that it is the edited one that is blamed. */
static bool check_seats(struct proposal *proposal, struct error *error)
{
    for (int wants_edited = 0; wants_edited <= 1; wants_edited++) {
        for (struct member **at = proposal->sorted; *at; at++) {
            struct member *member = *at;
            struct site *site = site_of(proposal, &member->after);
            if (!site || (member->source != NULL) != wants_edited)
                continue;
            site->is_given_any |= wants_edited;
            if (++site->count > SANDBOXES_MAX)
                return FAIL(error, "a gateway has at most %d sandboxes", SANDBOXES_MAX);
            if (member->will_be && !take_seat(site, member, error))
                return blame(member, error);
        }
    }
    return true;
}

/* With the policy that is in force, so that lifting a narrowing, or escaping one by a change of
 * ports, shows as the widening that it is. */
static void add_spec(struct config *config, const struct standing *standing)
{
    if (!standing)
        return;
    struct sandbox_spec *spec = &config->sandboxes[config->sandbox_count++];
    *spec = standing->spec;
    spec->policy = standing->policy;
}

static void compare(struct proposal *proposal, struct diff *diff)
{
    struct config *old = &proposal->old.config;
    struct config *new = &proposal->new.config;
    old->sandboxes = ARENA_NEW(&proposal->arena, struct sandbox_spec, proposal->members.count);
    new->sandboxes = ARENA_NEW(&proposal->arena, struct sandbox_spec, proposal->members.count);
    for (struct member **at = proposal->sorted; *at; at++) {
        add_spec(old, (*at)->was);
        add_spec(new, (*at)->will_be);
    }
    diff_configs(diff, old, new);
}

static void describe_json(json_t *json, struct buffer *text)
{
    char *dump = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    buffer_printf(text, "%s\n", dump ? dump : "");
    free(dump);
}

static void describe_policy(struct proposal *proposal, struct slice name, json_t *changes)
{
    const struct policy *old = config_find_policy(&proposal->old.config, name);
    const struct policy *new = config_find_policy(&proposal->new.config, name);
    if (proposal_policy_change(proposal, name) == POLICY_KEPT)
        return;
    proposal->touches_policies = true;
    json_object_setn_new(changes, name.data, name.len,
                         json_pack("[s, s]", old ? old->hash : "", new ? new->hash : ""));
}

/* Notes what the proposal touches. The digest leaves out all else, so that an approval which names
 * it outlives other people's changes. */
static void summarise(struct proposal *proposal, const struct diff *diff)
{
    struct buffer text = {0};
    json_t *policies = proposal_keep(proposal, json_object());
    map_each(at, &proposal->stored.items)
        describe_policy(proposal, shelf_name(at), policies);
    map_each(at, &proposal->policy_sources)
        describe_policy(proposal, shelf_name(at), policies);
    describe_json(policies, &text);
    describe_json(diff->widenings, &text);

    for (struct member **at = proposal->sorted; *at; at++) {
        const struct member *member = *at;
        if (!member_is_changed(member))
            continue;
        proposal->change_count++;
        buffer_printf(&text, "%s %s %s %s\n", member->id,
                      member->after.gateway ? member->after.gateway : "",
                      member->was ? member->was->policy->hash : "",
                      member->will_be ? member->will_be->policy->hash : "");
        describe_json(member->after.definition, &text);
    }
    proposal->change_count += json_object_size(policies);
    proposal->digest = digest_of(buffer_view(&text));
    proposal->digest.text[POLICY_HASH_LEN] = '\0';
    buffer_free(&text);
}

bool proposal_check(struct proposal *proposal, struct diff *diff, struct error *error)
{
    if (!check_policies(proposal, error))
        return false;
    proposal_survey(proposal);
    for (struct member **at = proposal->sorted; *at; at++)
        if (!check_member(proposal, *at, error))
            return blame(*at, error);
    if (!check_seats(proposal, error))
        return false;
    compare(proposal, diff);
    summarise(proposal, diff);
    return true;
}
