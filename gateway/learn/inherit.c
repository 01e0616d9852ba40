/* What a draft takes over from the sandbox's present policy. None of it is a guest's text. */
#include "learn/parts.h"

static bool covers_host(const struct host_pattern *wide, const struct host_pattern *host,
                        struct arena *arena)
{
    struct slice name =
        host->wildcard ? slice_of(arena_printf(arena, "*.%s", host->name.data)) : host->name;
    return host_pattern_covers(wide, &(struct destination){host->scheme, name, host->port});
}

static bool may_share_request(const struct rule *a, const struct rule *b)
{
    struct arena arena = {0};
    bool share_host =
        covers_host(&a->host, &b->host, &arena) || covers_host(&b->host, &a->host, &arena);
    arena_free(&arena);
    return share_host && ((a->allows_websocket && b->allows_websocket && a->scope.methods.count &&
                           b->scope.methods.count) ||
                          scopes_overlap(&a->scope, &b->scope));
}

struct slice inherit_narrowing(const struct draft *draft, const struct rule *rule)
{
    const struct policy *present = &draft->present;
    for (size_t i = 0; i < present->rule_count; i++) {
        const struct rule *other = &present->rules[i];
        if (other->narrow_to.len && !slice_equal(other->narrow_to, present->name) &&
            may_share_request(other, rule))
            return other->narrow_to;
    }
    return S("");
}

bool inherit_rules_for(struct draft *draft, const struct destination *to)
{
    bool has_any = false;
    for (size_t i = 0; i < draft->present.rule_count; i++) {
        struct rule rule = draft->present.rules[i];
        if (rule.is_deny || !host_pattern_covers(&rule.host, to))
            continue;
        rule.host.wildcard = WILDCARD_NONE;
        rule.host.name = to->host;
        rule.narrow_to = inherit_narrowing(draft, &rule);
        draft_add_rule(draft, rule);
        has_any = true;
    }
    return has_any;
}

/* Marks the present bindings that send what one of `target`'s does. */
static void use_bindings_of(struct draft *draft, const struct policy *target)
{
    for (size_t i = 0; i < target->binding_count; i++) {
        const struct binding *theirs = &target->bindings[i];
        for (size_t o = 0; o < draft->present.binding_count; o++) {
            const struct binding *ours = &draft->present.bindings[o];
            if (host_names_overlap(&ours->host, &theirs->host) &&
                slice_equal(ours->secret, theirs->secret))
                *draft_uses(draft, ours) = true;
        }
    }
}

/* A policy may narrow only to one that is no wider, so the draft must allow what its targets do. */
static void allow_targets(struct draft *draft)
{
    struct map done = {0};
    for (size_t i = 0; i < draft->result.rule_count; i++) {
        struct slice name = draft->result.rules[i].narrow_to;
        const struct policy *target = name.len ? config_find_policy(draft->config, name) : NULL;
        if (!target || map_get(&done, name))
            continue;
        map_put(&done, name, draft);
        comments_add(&draft->history->warnings,
                     arena_printf(&draft->arena,
                                  "Includes the grants of %s, so that it can narrow to it",
                                  target->name.data),
                     NULL);
        use_bindings_of(draft, target);
        for (size_t j = 0; j < target->rule_count; j++) {
            struct rule rule = target->rules[j];
            rule.narrow_to = inherit_narrowing(draft, &rule);
            if (!rule.is_deny)
                draft_add_rule(draft, rule);
        }
    }
    map_free(&done, NULL);
}

static bool is_allowed(const struct draft *draft, const struct host_pattern *host)
{
    for (size_t i = 0; i < draft->result.rule_count; i++) {
        const struct host_pattern *allowed = &draft->result.rules[i].host;
        if (allowed->scheme == host->scheme && allowed->port == host->port &&
            host_names_overlap(allowed, host))
            return true;
    }
    return false;
}

/* A binding also has the guest's own credentials removed from every request to its host. So one
 * that was not used stays, unless another there does that for the same slot. */
static bool is_needed(const struct draft *draft, const struct binding *binding)
{
    if (*draft_uses(draft, binding))
        return true;
    const struct binding *other = policy_bindings_like(&draft->present, &binding->host);
    for (; other; other = other->next)
        if (*draft_uses(draft, other) && slice_equal_nocase(other->slot, binding->slot))
            return false;
    return true;
}

void inherit_the_rest(struct draft *draft)
{
    const struct policy *present = &draft->present;
    struct policy *result = &draft->result;
    allow_targets(draft);

    result->bindings = ARENA_NEW(&draft->arena, struct binding, present->binding_count);
    for (size_t i = 0; i < present->binding_count; i++) {
        const struct binding *binding = &present->bindings[i];
        if (is_allowed(draft, &binding->host) && is_needed(draft, binding))
            result->bindings[result->binding_count++] = *binding;
    }
    for (size_t i = 0; i < present->rule_count; i++)
        if (present->rules[i].is_deny)
            draft_add_rule(draft, present->rules[i]);

    result->strip = present->strip;
    result->variables = present->variables;
    result->explains_denials = present->explains_denials;
    result->limits = present->limits;
}
