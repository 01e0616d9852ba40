/* Grants that undo a limit on methods or paths. */
#include "rules/judge.h"
#include "rules/lint_parts.h"

#define GITHUB_API "api.github.com"

enum {
    PAIRS_MAX = 1 << 20
};

static bool is_limited(const struct scope *scope)
{
    return scope->methods.count || scope->path_count;
}

/* Whether `outer`, whose name is `labels` shorter than `inner`'s, covers all of its hosts. */
static bool host_includes(const struct host_pattern *outer, const struct host_pattern *inner,
                          unsigned labels)
{
    if (outer->scheme != inner->scheme || outer->port != inner->port)
        return false;
    labels += inner->wildcard != WILDCARD_NONE;
    if (outer->wildcard == WILDCARD_MANY)
        return labels >= 1;
    if (outer->wildcard == WILDCARD_ONE)
        return labels == 1 && inner->wildcard != WILDCARD_MANY;
    return labels == 0;
}

static bool swallows(const struct rule *outer, const struct rule *inner)
{
    /* Presets are meant to be layered, as when one reads all of GitHub and one pushes to a part. */
    bool is_layered = outer->preset && inner->preset && is_limited(&outer->scope);
    return !outer->is_deny && !is_layered && scope_includes(&outer->scope, &inner->scope) &&
           !scope_includes(&inner->scope, &outer->scope) &&
           (outer->allows_websocket || !inner->allows_websocket || !inner->scope.methods.count);
}

/* Each rule is held against all others of its host, so the work needs a bound. */
static bool may_compare(struct lint *lint, const struct rule *a, const struct rule *b)
{
    lint->pairs_compared += size_max(1, a->scope.path_count) * size_max(1, b->scope.path_count);
    return lint->pairs_compared <= PAIRS_MAX;
}

static const struct rule *find_swallower(struct lint *lint, const struct policy *policy,
                                         const struct rule *rule)
{
    unsigned labels = 0;
    for (struct slice suffix = rule->host.name; suffix.len; slice_split(&suffix, '.'), labels++)
        for (const struct rule *other = map_get(&policy->rules_by_name, suffix); other;
             other = other->next)
            if (other != rule && host_includes(&other->host, &rule->host, labels) &&
                may_compare(lint, other, rule) && swallows(other, rule))
                return other;
    return NULL;
}

static const char *name_rule(struct lint *lint, const struct rule *rule)
{
    return rule->preset
               ? arena_printf(&lint->arena, "the preset %s on line %u", rule->preset, rule->line)
               : arena_printf(&lint->arena, "the rule on line %u", rule->line);
}

static void lint_swallowed(struct lint *lint, const struct policy *policy, const struct rule *rule)
{
    /* Such a rule's methods and paths still say where its other keys apply. */
    if (!is_limited(&rule->scope) || rule->networks.count || rule->keeps_guest_credentials ||
        rule->narrow_to.len || lint->pairs_compared > PAIRS_MAX)
        return;
    const struct rule *other = find_swallower(lint, policy, rule);
    if (lint->pairs_compared > PAIRS_MAX)
        WARN(lint, rule->line,
             "this policy has too many paths to compare, so from here on a rule that another one "
             "swallows gets no warning");
    if (other)
        WARN(lint, rule->line,
             "these methods and paths do not limit %s: %s allows all that they do, and more",
             rule->host.name.data, name_rule(lint, other));
}

/* The rule that allows the request, or NULL. */
static const struct rule *granting_rule(const struct policy *policy, struct destination to,
                                        const char *method, const char *path)
{
    struct request request = {
        .destination = to, .method = slice_of(method), .path = slice_of(path)};
    struct verdict verdict = judge_request(policy, &request);
    return verdict.fault.reason ? NULL : verdict.rule;
}

/* GitHub's API reaches the repositories that its other hosts serve. */
static bool serves_same_data(const struct host_pattern *host, const struct destination *api)
{
    return host_pattern_covers(host, api) ||
           (slice_equal(api->host, S(GITHUB_API)) &&
            slice_is_among(host->name, "github.com raw.githubusercontent.com uploads.github.com"));
}

static bool has_other_path(const struct scope *scope)
{
    for (size_t i = 0; i < scope->path_count; i++)
        if (!slice_ends_with(scope->paths[i].text, S("/graphql")))
            return true;
    return false;
}

/* The line of a rule or binding that tries to keep the guest from part of what `api` serves, or 0.
 */
static unsigned find_limit(const struct policy *policy, const struct destination *api)
{
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];
        bool denies_methods = rule->is_deny && rule->scope.methods.count && !rule->scope.path_count;
        if (serves_same_data(&rule->host, api) && (has_other_path(&rule->scope) || denies_methods))
            return rule->line;
    }
    for (size_t i = 0; i < policy->binding_count; i++) {
        const struct binding *binding = &policy->bindings[i];
        if (serves_same_data(&binding->host, api) && has_other_path(&binding->scope))
            return binding->line;
    }
    return 0;
}

static void lint_graphql(struct lint *lint, const struct policy *policy, struct destination to,
                         const char *path)
{
    const struct rule *grant = granting_rule(policy, to, "POST", path);
    unsigned limit = grant ? find_limit(policy, &to) : 0;
    if (limit)
        WARN(lint, grant->line,
             "this allows POST %s at %s, which reaches all that the token can, and so undoes the "
             "limit on line %u; deny that path, or use a narrower token",
             path, to.host.data, limit);
}

static void lint_named_graphql(struct lint *lint, const struct policy *policy,
                               const struct rule *rule)
{
    struct destination to = {rule->host.scheme, rule->host.name, rule->host.port};
    for (size_t i = 0; i < rule->scope.path_count && !rule->host.wildcard; i++)
        if (slice_ends_with(rule->scope.paths[i].text, S("/graphql")))
            lint_graphql(lint, policy, to, rule->scope.paths[i].text.data);
}

static void lint_repository_alias(struct lint *lint, const struct policy *policy,
                                  const struct rule *deny, struct destination github)
{
    const char *method = deny->scope.methods.count ? deny->scope.methods.items[0].data : "GET";
    for (size_t i = 0; i < deny->scope.path_count; i++) {
        struct slice rest = deny->scope.paths[i].text;
        if (!slice_strip_prefix(&rest, S("/repos/")))
            continue;
        slice_split(&rest, '/');
        slice_split(&rest, '/');
        const char *alias = arena_printf(&lint->arena, "/repositories/1/%.*s", SLICE_ARG(rest));
        if (granting_rule(policy, github, method, alias))
            WARN(lint, deny->line,
                 "GitHub serves each repository at /repositories/NUMBER too, which this deny does "
                 "not cover; deny \"/repositories/**\" as well");
    }
}

void lint_undone_limits(struct lint *lint, const struct policy *policy)
{
    struct destination github = {SCHEME_HTTPS, S(GITHUB_API), 443};
    lint->pairs_compared = 0;
    lint_graphql(lint, policy, github, "/graphql");
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];
        if (!rule->is_deny) {
            lint_swallowed(lint, policy, rule);
            lint_named_graphql(lint, policy, rule);
        } else if (host_pattern_covers(&rule->host, &github)) {
            lint_repository_alias(lint, policy, rule, github);
        }
    }
}
