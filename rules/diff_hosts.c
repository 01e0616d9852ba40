/* One destination for each class that the two policies' host patterns can tell apart. */
#include <stdio.h>

#include "rules/diff_parts.h"

enum {
    STEPS_PER_NAME = 150,
    SPARE_PORT = 8080
};

/* The result borrows `list`. */
static struct host_rules gather(struct comparison *c, const struct policy *policy,
                                struct slice name, struct buffer *list)
{
    buffer_clear(list);
    for (struct slice suffix = name; suffix.len; slice_split(&suffix, '.')) {
        for (const struct rule *rule = map_get(&policy->rules_by_name, suffix);
             comparison_spend(c, name.len) && rule; rule = rule->next) {
            struct destination to = {rule->host.scheme, name, rule->host.port};
            if (host_pattern_covers(&rule->host, &to))
                buffer_add(list, slice_make(&rule, sizeof(struct rule *)));
        }
    }
    return (struct host_rules){(void *)list->data, buffer_len(list) / sizeof(struct rule *),
                               policy_bindings_for(policy, name)};
}

struct survey {
    struct comparison *comparison;
    struct map names, services; /* those that have been compared; the latter, for this name */
    struct buffer old_list, new_list;
    struct slice name;
    struct host_rules old, new;
};

static void visit_service(struct survey *survey, enum scheme scheme, uint16_t port)
{
    uint32_t key = (uint32_t)scheme << 16 | port;
    if (comparison_is_over(survey->comparison) || map_get(&survey->services, MAP_KEY(key)))
        return;
    map_put(&survey->services, MAP_KEY(key), survey);
    compare_site(survey->comparison, &(struct destination){scheme, survey->name, port},
                 &survey->old, &survey->new);
}

static void visit_web_port(struct survey *survey, uint16_t port)
{
    if (port) {
        visit_service(survey, SCHEME_HTTPS, port);
        visit_service(survey, SCHEME_HTTP, port);
    }
}

static void visit_named_ports(struct survey *survey, const struct host_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        visit_web_port(survey, rules->items[i]->host.port);
    for (const struct binding *binding = rules->bindings; binding; binding = binding->next)
        visit_web_port(survey, binding->host.port);
}

/* A mode that is not enforced needs no rule to allow a port. */
static void visit_all_ports(struct survey *survey)
{
    visit_service(survey, SCHEME_HTTPS, 443);
    visit_service(survey, SCHEME_HTTP, 80);
    visit_named_ports(survey, &survey->old);
    visit_named_ports(survey, &survey->new);

    /* Once each named port has been visited, one that is left stands for all the others. */
    for (enum scheme scheme = SCHEME_HTTPS; scheme <= SCHEME_HTTP; scheme++) {
        size_t visited = survey->services.count;
        for (unsigned i = 0; i <= UINT16_MAX && survey->services.count == visited &&
                             !comparison_is_over(survey->comparison);
             i++)
            if ((uint16_t)(SPARE_PORT + i))
                visit_service(survey, scheme, (uint16_t)(SPARE_PORT + i));
    }
}

static void visit_name(struct survey *survey, struct slice name)
{
    struct comparison *c = survey->comparison;
    if (!comparison_spend(c, STEPS_PER_NAME) || map_get(&survey->names, name))
        return;
    map_put(&survey->names, name, survey);
    survey->name = name;
    survey->old = gather(c, c->old.policy, name, &survey->old_list);
    survey->new = gather(c, c->new.policy, name, &survey->new_list);
    if (is_plainly_no_wider(c, &survey->old, &survey->new))
        return;

    for (size_t i = 0; i < survey->new.count; i++) {
        const struct rule *rule = survey->new.items[i];
        if (!rule->is_deny)
            visit_service(survey, rule->host.scheme, rule->host.port);
    }
    if (slice_equal(name, S(INTERNAL_HOST)))
        visit_service(survey, SCHEME_HTTP, 80);
    else if (c->new.policy->mode != MODE_ENFORCE)
        visit_all_ports(survey);
    map_free(&survey->services, NULL);
}

static bool mentions(const struct policy *policy, struct slice name)
{
    return map_get(&policy->rules_by_name, name) || map_get(&policy->bindings_by_name, name) ||
           map_get(&policy->bindings_by_suffix, name);
}

static bool is_named(struct comparison *c, struct slice name)
{
    comparison_spend(c, 4 * name.len);
    const struct policy *old = c->old.policy;
    const struct policy *new = c->new.policy;
    return mentions(old, name) || mentions(new, name);
}

struct made_name {
    char text[HOSTNAME_MAX + 32];
};

/* A name one label below `parent`, which may be empty, that neither policy mentions. */
static struct slice make_name(struct comparison *c, struct made_name *out, const char *label,
                              struct slice parent)
{
    const char *dot = parent.len ? "." : "";
    snprintf(out->text, sizeof out->text, "%s%s%.*s", label, dot, SLICE_ARG(parent));
    for (unsigned n = 1; is_named(c, slice_of(out->text)) && !comparison_is_over(c); n++)
        snprintf(out->text, sizeof out->text, "%s%u%s%.*s", label, n, dot, SLICE_ARG(parent));
    return slice_of(out->text);
}

static void visit_pattern(struct survey *survey, const struct host_pattern *pattern)
{
    struct made_name child;
    struct made_name grandchild;
    struct slice name = pattern->name;
    if (pattern->wildcard)
        name = make_name(survey->comparison, &child, "x", name);
    visit_name(survey, name);
    if (pattern->wildcard == WILDCARD_MANY)
        visit_name(survey, make_name(survey->comparison, &grandchild, "x", name));
}

static void visit_policy(struct survey *survey, const struct policy *policy)
{
    for (size_t i = 0; i < policy->rule_count && !comparison_is_over(survey->comparison); i++)
        visit_pattern(survey, &policy->rules[i].host);
    for (size_t i = 0; i < policy->binding_count && !comparison_is_over(survey->comparison); i++)
        visit_pattern(survey, &policy->bindings[i].host);
}

void compare_hosts(struct comparison *c)
{
    struct survey survey = {c};
    struct made_name domain;
    struct made_name unlisted;
    visit_name(&survey,
               make_name(c, &unlisted, "unlisted", make_name(c, &domain, "example", S(""))));
    visit_policy(&survey, c->new.policy);
    visit_policy(&survey, c->old.policy);
    visit_name(&survey, S(INTERNAL_HOST));

    map_free(&survey.names, NULL);
    buffer_free(&survey.old_list);
    buffer_free(&survey.new_list);
}
