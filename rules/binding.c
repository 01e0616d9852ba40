/* Which of a policy's bindings are about a host, and what they send. */
#include "rules/policy.h"

/* By how many labels `name` is longer than `suffix`, or -1 if it is not at or below it. */
static int labels_above(struct slice name, struct slice suffix)
{
    for (int labels = 0; name.len; slice_split(&name, '.'), labels++)
        if (slice_equal(name, suffix))
            return labels;
    return -1;
}

bool host_names_include(const struct host_pattern *outer, const struct host_pattern *inner)
{
    int labels = labels_above(inner->name, outer->name);
    if (labels < 0)
        return false;
    labels += inner->wildcard != WILDCARD_NONE;
    if (outer->wildcard == WILDCARD_MANY)
        return labels >= 1;
    return inner->wildcard != WILDCARD_MANY && labels == (outer->wildcard == WILDCARD_ONE) &&
           (outer->wildcard || !inner->wildcard);
}

/* Two patterns' names are nested or apart; they never partly overlap. */
bool host_names_overlap(const struct host_pattern *a, const struct host_pattern *b)
{
    return host_names_include(a, b) || host_names_include(b, a);
}

const struct binding *policy_bindings_for(const struct policy *policy, struct slice host)
{
    const struct binding *exact = map_get(&policy->bindings_by_name, host);
    if (exact || policy->bindings_by_suffix.count == 0)
        return exact;

    slice_split(&host, '.');
    for (bool is_parent = true; host.len; slice_split(&host, '.'), is_parent = false) {
        const struct binding *first = map_get(&policy->bindings_by_suffix, host);
        if (first && (is_parent || first->host.wildcard == WILDCARD_MANY))
            return first;
    }
    return NULL;
}

const struct binding *policy_bindings_like(const struct policy *policy,
                                           const struct host_pattern *host)
{
    return map_get(host->wildcard ? &policy->bindings_by_suffix : &policy->bindings_by_name,
                   host->name);
}

static bool is_as_fixed(struct slice outer, struct slice inner)
{
    return !outer.len || slice_equal(outer, inner);
}

static bool sends_secret_within(const struct binding *outer, const struct binding *inner)
{
    return outer->kind == inner->kind && slice_equal(outer->secret, inner->secret) &&
           slice_equal(outer->prefix, inner->prefix) &&
           (outer->kind == SLOT_QUERY ? slice_equal : slice_equal_nocase)(outer->slot,
                                                                          inner->slot) &&
           (inner->masks || !outer->masks) && is_as_fixed(outer->service, inner->service) &&
           is_as_fixed(outer->region, inner->region) &&
           grant_includes(&outer->grant, &inner->grant);
}

bool binding_sends_within(const struct binding *outer, const struct binding *inner)
{
    return (!inner->secret.len || sends_secret_within(outer, inner)) &&
           (!inner->certificate.len || slice_equal(outer->certificate, inner->certificate));
}

bool policy_uses_secret(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->binding_count; i++)
        if (slice_equal(policy->bindings[i].secret, slice_of(name)) ||
            slice_equal(policy->bindings[i].certificate, slice_of(name)))
            return true;
    return false;
}

bool policy_next_secret(const struct policy *policy, size_t *at, struct slice *name)
{
    for (*name = S(""); !name->len && *at < 2 * policy->binding_count; ++*at) {
        const struct binding *binding = &policy->bindings[*at / 2];
        *name = *at % 2 ? binding->certificate : binding->secret;
    }
    return name->len > 0;
}
