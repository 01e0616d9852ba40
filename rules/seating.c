#include "rules/seating.h"

#include <stdio.h>

static bool have_one_port(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    return a->port && b->port && !strcmp(a->port, b->port);
}

bool sandboxes_share_seat(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    return have_one_port(a, b) && a->vlan == b->vlan && a->shares_port == b->shares_port &&
           !memcmp(&a->mac, &b->mac, sizeof a->mac) &&
           !memcmp(&a->address, &b->address, sizeof a->address);
}

static struct claim_text claim_of(const char *key, const char *value)
{
    struct claim_text claim;
    snprintf(claim.text, sizeof claim.text, "%s %s", key, value);
    return claim;
}

struct claim_text sandbox_place(const struct sandbox_spec *spec)
{
    char vlan[16] = "";
    if (spec->vlan)
        snprintf(vlan, sizeof vlan, " vlan %u", spec->vlan);
    struct claim_text place;
    snprintf(place.text, sizeof place.text, "port %s%s%s%s", spec->port, vlan,
             spec->shares_port ? " mac " : "", spec->shares_port ? mac_text(&spec->mac).text : "");
    return place;
}

enum {
    CLAIMS_MAX = 3
};

static const char *const claim_keys[CLAIMS_MAX] = {"address", "port", "mac"};

/* In the order of `claim_keys`. Returns how many it has. */
static size_t list_claims(const struct sandbox_spec *spec, struct claim_text claims[CLAIMS_MAX])
{
    if (!spec->has_address)
        return 0;
    claims[0] = claim_of("address", address_text(&spec->address).text);
    if (!spec->port)
        return 1;
    claims[1] = sandbox_place(spec);
    claims[2] = claim_of("mac", mac_text(&spec->mac).text);
    return CLAIMS_MAX;
}

/* A guest that is not held to a tag could send any, so a port's sandboxes all have one, or none. */
static bool can_share(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    return !a->vlan == !b->vlan && (a->vlan != b->vlan || (a->shares_port && b->shares_port));
}

static bool is_in_the_way(const struct sandbox_spec *other, const struct sandbox_spec *spec)
{
    return other && strcmp(other->id, spec->id) != 0;
}

static bool is_displaced(const struct sandbox_spec *other, const struct sandbox_spec *spec)
{
    return is_in_the_way(other, spec) && have_one_port(other, spec) &&
           (!can_share(other, spec) ||
            (other->vlan == spec->vlan && !memcmp(&other->mac, &spec->mac, sizeof spec->mac)));
}

const struct sandbox_spec **seating_displaced_by(const struct seating *seating,
                                                 const struct sandbox_spec *spec,
                                                 struct arena *arena)
{
    const struct sandbox_spec **list =
        ARENA_NEW(arena, const struct sandbox_spec *, seating->sharers.count + 2);
    if (!spec->port)
        return list;

    size_t count = 0;
    const struct sandbox_spec *alone =
        map_get(&seating->by_claim, slice_of(claim_of("port", spec->port).text));
    if (is_displaced(alone, spec))
        list[count++] = alone;
    map_each(entry, &seating->sharers)
        if (is_displaced(entry->value, spec))
            list[count++] = entry->value;
    return list;
}

struct clash seating_check(const struct seating *seating, const struct sandbox_spec *spec)
{
    struct claim_text claims[CLAIMS_MAX];
    size_t count = list_claims(spec, claims);
    for (size_t i = 0; i < count; i++) {
        const struct sandbox_spec *other = map_get(&seating->by_claim, slice_of(claims[i].text));
        if (is_in_the_way(other, spec))
            return (struct clash){other, claim_keys[i], claims[i], ""};
    }
    if (!spec->port)
        return (struct clash){0};

    struct arena arena = {0};
    const struct sandbox_spec *other = *seating_displaced_by(seating, spec, &arena);
    arena_free(&arena);
    return (struct clash){
        other, "port", claim_of("port", spec->port),
        "; to share it, each needs a \"vlan\" of its own, or all \"shared_port\""};
}

void seating_add(struct seating *seating, struct sandbox_spec *spec)
{
    struct claim_text claims[CLAIMS_MAX];
    for (size_t i = list_claims(spec, claims); i-- > 0;)
        map_put(&seating->by_claim, slice_of(claims[i].text), spec);
    if (spec->port && (spec->vlan || spec->shares_port))
        map_put(&seating->sharers, slice_of(spec->id), spec);
}

static void remove_if_own(struct map *map, struct slice key, const struct sandbox_spec *spec)
{
    if (map_get(map, key) == spec)
        map_remove(map, key);
}

void seating_remove(struct seating *seating, const struct sandbox_spec *spec)
{
    struct claim_text claims[CLAIMS_MAX];
    for (size_t i = list_claims(spec, claims); i-- > 0;)
        remove_if_own(&seating->by_claim, slice_of(claims[i].text), spec);
    remove_if_own(&seating->sharers, slice_of(spec->id), spec);
}

const struct sandbox_spec *seating_at_address(const struct seating *seating,
                                              const struct address *address)
{
    return map_get(&seating->by_claim,
                   slice_of(claim_of("address", address_text(address).text).text));
}

void seating_free(struct seating *seating)
{
    map_free(&seating->by_claim, NULL);
    map_free(&seating->sharers, NULL);
}
