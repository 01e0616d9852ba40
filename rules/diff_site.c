/* The judge's reasoning, on all the paths at once. It must agree with judge.c, and the property
 * test holds it to that. */
#include "rules/diff_site.h"

enum {
    STEPS_PER_SITE = 500,
    STEPS_PER_MANNER = 100
};

static const struct scope *scope_of(const struct clause *clause)
{
    return clause->rule ? &clause->rule->scope : &clause->binding->scope;
}

static bool is_matched_exactly(const struct clause *clause)
{
    return !clause->rule || !clause->rule->is_deny;
}

static bool is_matched_loosely(const struct clause *clause)
{
    return clause->rule && (clause->rule->is_deny || clause->rule->narrow_to.len);
}

static void open_side(struct site *site, struct side *side, const struct policy *policy,
                      const struct host_rules *rules)
{
    const struct destination *to = &site->to;
    side->policy = policy;
    side->verdict = judge_destination(policy, to);
    side->is_unread = side->verdict.fault.reason || to->scheme == SCHEME_TCP ||
                      destination_is_internal(to) ||
                      (to->scheme == SCHEME_HTTPS && policy->mode == MODE_OBSERVE);
    side->bindings = side->is_unread ? NULL : rules->bindings;

    size_t count = rules->count;
    for (const struct binding *binding = side->bindings; binding; binding = binding->next)
        count++;
    site->judging_steps += count * 4 + to->host.len * 8;
    comparison_spend(site->comparison, count * to->host.len);
    if (side->verdict.fault.reason)
        return;

    side->clauses = ARENA_NEW(&site->arena, struct clause, count);
    for (size_t i = 0; i < rules->count; i++)
        if (host_pattern_covers(&rules->items[i]->host, to))
            side->clauses[side->clause_count++].rule = rules->items[i];
    for (const struct binding *binding = side->bindings; binding; binding = binding->next)
        if (host_pattern_covers(&binding->host, to))
            side->clauses[side->clause_count++].binding = binding;
}

static void add_patterns(struct site *site, const struct side *side)
{
    for (size_t i = 0; i < side->clause_count && !side->is_unread; i++) {
        const struct clause *clause = &side->clauses[i];
        const struct scope *scope = scope_of(clause);
        if (is_matched_exactly(clause))
            path_space_add(&site->space, scope, false);
        if (is_matched_loosely(clause))
            path_space_add(&site->space, scope, true);

        for (size_t p = 0; p < scope->path_count; p++)
            site->judging_steps += scope->paths[p].form_count * (8 + scope->paths[p].text.len);
    }
}

static struct path_set match(struct site *site, const struct scope *scope, bool loosely)
{
    if (scope->path_count == 0)
        return site->all;
    if (!path_space_charge(&site->space, site->all.word_count * sizeof(uint64_t)))
        return site->none;

    struct path_set set = path_set_new(&site->space, &site->arena, false);
    for (size_t i = 0; i < scope->path_count; i++)
        path_set_add_pattern(set, &site->space, &scope->paths[i], loosely);
    path_set_put(set, CLASS_UNBOUNDED, loosely);
    return set;
}

static void match_clauses(struct site *site, struct side *side)
{
    for (size_t i = 0; i < side->clause_count && !side->is_unread; i++) {
        struct clause *clause = &side->clauses[i];
        if (is_matched_exactly(clause))
            clause->exact = match(site, scope_of(clause), false);
        if (is_matched_loosely(clause))
            clause->loose = match(site, scope_of(clause), true);
    }
}

static bool covers_method(const struct scope *scope, const struct manner *manner)
{
    return !scope->methods.count ||
           (!manner->hides_method && words_contain(scope->methods, manner->method));
}

static bool allows_method(const struct rule *rule, const struct manner *manner)
{
    return manner->is_websocket
               ? rule->allows_websocket && !(rule->scope.methods.count && manner->hides_method)
               : covers_method(&rule->scope, manner);
}

struct path_set site_reach(const struct site *site, const struct side *side,
                           const struct clause *clause)
{
    const struct scope *scope = scope_of(clause);
    if (!is_matched_exactly(clause))
        return site->none;
    if (side->is_unread)
        return scope->methods.count || scope->path_count ? site->none : site->all;

    bool applies = clause->rule ? allows_method(clause->rule, &site->manner)
                                : covers_method(scope, &site->manner);
    return applies ? clause->exact : site->none;
}

/* A deny refuses what it covers. It and a binding also refuse what they cannot decide. */
static void remove_refused(const struct site *site, const struct clause *clause,
                           struct path_set allowed)
{
    const struct scope *scope = scope_of(clause);
    if (scope->methods.count && site->manner.hides_method)
        path_set_remove(allowed, site->all);
    else if (covers_method(scope, &site->manner) && clause->rule)
        path_set_remove(allowed, clause->loose);
    else if (covers_method(scope, &site->manner) && scope->path_count)
        path_set_put(allowed, CLASS_UNBOUNDED, false);
}

static bool may_narrow(const struct rule *rule, const struct manner *manner)
{
    return rule->narrow_to.len && (manner->hides_method || allows_method(rule, manner) ||
                                   covers_method(&rule->scope, manner));
}

static void judge_side(struct site *site, struct side *side)
{
    const struct verdict *verdict = &side->verdict;
    bool needs_no_rule = side->is_unread || verdict->waived || side->policy->mode == MODE_OBSERVE;
    side->allowed =
        path_set_new(&site->space, &site->scratch, needs_no_rule && !verdict->fault.reason);
    side->narrowing =
        path_set_new(&site->space, &site->scratch, side->is_unread && verdict->narrow_to.len);

    for (size_t i = 0; i < side->clause_count && !side->is_unread; i++) {
        const struct clause *clause = &side->clauses[i];
        if (clause->rule)
            path_set_add(side->allowed, site_reach(site, side, clause));
        if (clause->rule && verdict->narrow_to.len && may_narrow(clause->rule, &site->manner))
            path_set_add(side->narrowing, clause->loose);
    }
    for (size_t i = 0; i < side->clause_count && !side->is_unread; i++)
        if (!side->clauses[i].rule || side->clauses[i].rule->is_deny)
            remove_refused(site, &side->clauses[i], side->allowed);

    if (!slice_equal(site->manner.method, S("OPTIONS")))
        path_set_put(side->allowed, CLASS_ASTERISK, false);
}

struct path_set site_both(struct site *site, struct path_set a, struct path_set b)
{
    comparison_spend(site->comparison, a.word_count * sizeof(uint64_t) * STEPS_PER_SCRATCH_BYTE);
    struct path_set both = path_set_copy(a, &site->scratch);
    path_set_keep(both, b);
    return both;
}

const char *site_name(struct site *site, const struct host_pattern *host)
{
    const struct destination *to = &site->to;
    struct host_pattern shown = {to->scheme, WILDCARD_NONE, to->host, to->port};
    if (host)
        shown = *host;
    if (shown.port == scheme_default_port(shown.scheme))
        shown.port = 0;

    struct buffer text = {0};
    host_pattern_write(&shown, &text);
    const char *name = arena_copy(&site->scratch, buffer_view(&text)).data;
    buffer_free(&text);
    return name;
}

/* False if there is nothing to compare. */
static bool enter_manner(struct site *site, struct manner manner)
{
    size_t clause_count = site->old.clause_count + site->new.clause_count;
    comparison_spend(site->comparison, STEPS_PER_MANNER + site->method_steps +
                                           (4 + clause_count) * (4 + site->all.word_count));
    if (comparison_is_over(site->comparison))
        return false;

    arena_free(&site->scratch);
    site->manner = manner;
    judge_side(site, &site->new);
    if (path_set_is_empty(site->new.allowed))
        return false;
    judge_side(site, &site->old);
    site->shared = site_both(site, site->old.allowed, site->new.allowed);
    return true;
}

struct methods {
    struct map known;
    struct words list;
};

static bool add_method(struct methods *methods, struct slice method)
{
    if (map_get(&methods->known, method) || judge_method(method).reason)
        return false;
    map_put(&methods->known, method, methods);
    methods->list.items[methods->list.count++] = method;
    return true;
}

static void add_named_methods(struct methods *methods, const struct side *side)
{
    for (size_t i = 0; i < side->clause_count; i++) {
        struct words named = scope_of(&side->clauses[i])->methods;
        for (size_t m = 0; m < named.count; m++)
            add_method(methods, named.items[m]);
    }
}

static size_t count_named_methods(struct site *site, const struct side *side)
{
    size_t count = 0;
    for (size_t i = 0; i < side->clause_count; i++) {
        struct words named = scope_of(&side->clauses[i])->methods;
        for (size_t m = 0; m < named.count; m++, count++)
            site->method_steps += 4 + named.items[m].len;
    }
    return count;
}

/* Each method that is named, one to stand for the rest, and the two that mean more to the judge. */
static struct words list_methods(struct site *site)
{
    static const char *const usual[] = {"POST", "PUT", "DELETE", "PATCH", "HEAD"};
    size_t room = 3 + count_named_methods(site, &site->old) + count_named_methods(site, &site->new);
    site->judging_steps += site->method_steps;
    if (!comparison_spend(site->comparison, 40 * room + 2 * site->method_steps))
        return (struct words){0};

    struct methods methods = {.list.items = ARENA_NEW(&site->arena, struct slice, room)};
    add_method(&methods, S("GET"));
    add_named_methods(&methods, &site->new);
    add_named_methods(&methods, &site->old);
    for (size_t i = 0;; i++) {
        const char *other = i < COUNT_OF(usual) ? usual[i] : arena_printf(&site->arena, "M%zu", i);
        if (add_method(&methods, slice_of(other)))
            break;
    }
    add_method(&methods, S("OPTIONS"));
    map_free(&methods.known, NULL);
    return methods.list;
}

static void each_manner(struct site *site, struct words methods, void (*compare)(struct site *))
{
    for (size_t i = 0; i < methods.count; i++)
        if (enter_manner(site, (struct manner){methods.items[i]}))
            compare(site);
    if (site->to.scheme == SCHEME_TCP)
        return;

    static const struct manner others[] = {
        {SLICE_INIT("GET"), .is_websocket = true},
        {SLICE_INIT("POST"), .hides_method = true},
        {SLICE_INIT("GET"), .is_websocket = true, .hides_method = true},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (enter_manner(site, others[i]))
            compare(site);
}

static void compare_manner(struct site *site)
{
    compare_requests(site);
    compare_grants(site);
    compare_stripping(site);
    compare_narrowing(site);
}

static void compare_sides(struct site *site)
{
    add_patterns(site, &site->old);
    add_patterns(site, &site->new);
    if (!path_space_divide(&site->space))
        return;
    site->all = path_set_new(&site->space, &site->arena, true);
    site->none = path_set_new(&site->space, &site->arena, false);
    match_clauses(site, &site->old);
    match_clauses(site, &site->new);

    struct words methods = list_methods(site);
    each_manner(site, methods, compare_manner);
    if (site->has_oddities && !site->allows_more)
        each_manner(site, methods, compare_oddities);
}

void compare_site(struct comparison *c, const struct destination *to, const struct host_rules *old,
                  const struct host_rules *new)
{
    struct site site = {.comparison = c, .to = *to};
    site.space = (struct path_space){&site.arena, &c->inquiry->budget};
    comparison_spend(c, STEPS_PER_SITE);
    open_side(&site, &site.new, c->new.policy, new);
    if (!site.new.verdict.fault.reason) {
        open_side(&site, &site.old, c->old.policy, old);
        compare_sides(&site);
    }
    path_space_free(&site.space);
    arena_free(&site.arena);
    arena_free(&site.scratch);
}
