/* Which requests only `new` allows, and which rule is to blame. Then, for those that both allow,
 * what is stripped from them and what follows them. */
#include "rules/diff_site.h"

static bool is_refused_by_old(const struct site *site, const struct trial *trial,
                              const void *context)
{
    (void)site, (void)context;
    return trial->old.fault.reason;
}

static const struct claim newly_allowed = {is_refused_by_old};

static const struct clause *clause_of(const struct side *side, const struct rule *rule)
{
    for (size_t i = 0; i < side->clause_count && !side->is_unread; i++)
        if (side->clauses[i].rule == rule)
            return &side->clauses[i];
    return NULL;
}

/* Such as " (GET, HEAD /a, /b)", or nothing for a scope that is everything. */
static const char *describe_scope(struct site *site, const struct scope *scope)
{
    struct buffer text = {0};
    for (size_t i = 0; i < scope->methods.count; i++)
        buffer_printf(&text, "%s%s", i ? ", " : " (", scope->methods.items[i].data);
    for (size_t i = 0; i < scope->path_count; i++) {
        const char *lead = buffer_len(&text) ? " " : " (";
        buffer_printf(&text, "%s%s", i ? ", " : lead, scope->paths[i].text.data);
    }
    buffer_add(&text, buffer_len(&text) ? S(")") : S(""));
    comparison_spend(site->comparison, 8 * buffer_len(&text));

    const char *description = arena_copy(&site->scratch, buffer_view(&text)).data;
    buffer_free(&text);
    return description;
}

/* Each blame_ function notes a finding, and returns the readings that it accounts for. */
static struct path_set blame_deny(struct site *site, const struct trial *trial)
{
    struct comparison *c = site->comparison;
    const struct rule *rule = trial->old.rule;
    comparison_note(c, "deny", &trial->example, "%s %s%s",
                    c->inquiry->is_reversed ? "denies" : "allows what was denied under",
                    site_name(site, &rule->host), describe_scope(site, &rule->scope));

    const struct clause *clause = clause_of(&site->old, rule);
    return clause ? clause->loose : site->all;
}

static struct path_set blame_mode(struct site *site, const struct trial *trial)
{
    struct comparison *c = site->comparison;
    if (site->new.policy->mode > site->old.policy->mode)
        comparison_note_mode(c, &trial->example);
    else
        comparison_note(c, "host", &trial->example,
                        "%slets %s through in %s mode, as a name that no allow rule matches",
                        comparison_gained(c), site->to.host.data,
                        mode_name(site->new.policy->mode));
    return site->all;
}

static struct path_set blame_path(struct site *site, const struct trial *trial, size_t index)
{
    struct comparison *c = site->comparison;
    const struct rule *rule = trial->new.rule;
    const char *host = site_name(site, &rule->host);
    struct path_set set = site_both(site, site->none, site->none);
    for (size_t i = 0; i < rule->scope.path_count && comparison_spend(c, 100 + set.word_count);
         i++) {
        path_set_remove(set, site->all);
        path_set_add_pattern(set, &site->space, &rule->scope.paths[i], false);
        if (path_set_has(set, index)) {
            comparison_note(c, "path", &trial->example, "%sallows %s %s on %s",
                            comparison_gained(c),
                            path_set_is_within(set, site->gained) ? "the path" : "some of",
                            rule->scope.paths[i].text.data, host);
            return set;
        }
    }
    comparison_note(c, "path", &trial->example, "%sallows %s on %s", comparison_gained(c),
                    rule->scope.path_count ? "some paths" : "every path", host);
    return rule->scope.path_count ? site->none : site->all;
}

static struct path_set blame(struct site *site, const struct trial *trial, size_t index)
{
    struct comparison *c = site->comparison;
    const char *gained = comparison_gained(c);
    const struct rule *rule = trial->new.rule;
    const struct clause *clause = clause_of(&site->new, rule);
    enum reason reason = trial->old.fault.reason;
    if (reason == REASON_DENIED_BY_RULE)
        return blame_deny(site, trial);
    if (!rule || (site->new.is_unread &&reason != REASON_HOST_NOT_ALLOWED))
        return blame_mode(site, trial);
    if (reason == REASON_PATH_NOT_ALLOWED && clause)
        return blame_path(site, trial, index);

    const char *host = site_name(site, &rule->host);
    if (reason == REASON_PROTOCOL_NOT_ALLOWED)
        comparison_note(c, "websocket", &trial->example, "%sallows WebSocket on %s", gained, host);
    else if (reason == REASON_METHOD_NOT_ALLOWED)
        comparison_note(c, "method", &trial->example, "%sallows %s on %s", gained,
                        rule->scope.methods.count ? site->manner.method.data : "every method",
                        host);
    else
        comparison_note(c, "host", &trial->example, "%sallows the host %s%s", gained, host,
                        clause ? describe_scope(site, &rule->scope) : "");
    return clause ? clause->exact : site->all;
}

static struct path_set only_new_allows(struct site *site)
{
    struct path_set set = site_both(site, site->new.allowed, site->all);
    path_set_remove(set, site->old.allowed);
    return set;
}

static void note_doubt(struct site *site)
{
    comparison_note(site->comparison, "path", NULL, "allows more paths on %s",
                    site_name(site, NULL));
}

void compare_requests(struct site *site)
{
    if (path_set_is_within(site->new.allowed, site->old.allowed))
        return;
    site->has_oddities = true;
    if (site->manner.hides_method)
        return;

    site->gained = only_new_allows(site);
    struct path_set left = only_new_allows(site);
    for (size_t i = path_set_next(left, CLASS_FIRST_PATH);
         i != NO_CLASS && !comparison_is_over(site->comparison); i = path_set_next(left, i + 1)) {
        struct trial trial;
        if (site_try_class(site, i, newly_allowed, &trial)) {
            site->allows_more = true;
            path_set_remove(left, blame(site, &trial, i));
            path_set_put(left, i, false);
        }
    }
    if (path_set_next(left, CLASS_FIRST_PATH) != NO_CLASS && !comparison_is_over(site->comparison))
        note_doubt(site);
}

/* Requests that are hard to read come with most widenings, and are worth a word only alone. */
void compare_oddities(struct site *site)
{
    struct comparison *c = site->comparison;
    bool hides_method = site->manner.hides_method;
    struct path_set odd = only_new_allows(site);
    for (size_t i = CLASS_FIRST_PATH; i < site->space.class_count && !hides_method; i++)
        path_set_put(odd, i, false);
    for (size_t i = 0; i < CLASS_FIRST_PATH && site->allows_more; i++)
        path_set_put(odd, i, false); /* dot segments have been noted already */
    if (!comparison_spend(c, site->space.class_count) || path_set_is_empty(odd))
        return;

    struct trial trial;
    const char *gained = comparison_gained(c);
    const char *host = site_name(site, NULL);
    bool is_shown = site_try_set(site, odd, newly_allowed, &trial);
    site->allows_more |= is_shown;
    if (is_shown)
        comparison_note(c, hides_method ? "method" : "path", &trial.example, "%sallows %s on %s",
                        gained, hides_method ? "a _method query key" : "dot segments", host);
    else if (path_set_has(odd, CLASS_ASTERISK) &&
             site_try_class(site, CLASS_ASTERISK, newly_allowed, &trial)) /* no URL can say it */
        comparison_note(c, "path", &(struct example){0}, "%sallows OPTIONS * on %s", gained, host);
    else
        note_doubt(site);
}

static bool is_allowed_by_old(const struct site *site, const struct trial *trial,
                              const void *context)
{
    return !is_refused_by_old(site, trial, context);
}

void compare_stripping(struct site *site)
{
    struct comparison *c = site->comparison;
    if (!c->unstripped.count || site->old.is_unread || path_set_is_empty(site->shared))
        return;

    struct trial trial;
    bool is_shown = site_try_set(site, site->shared, (struct claim){is_allowed_by_old}, &trial);
    for (size_t i = 0; i < c->unstripped.count && !comparison_is_over(c); i++)
        comparison_note(c, "strip", is_shown ? &trial.example : NULL, "%sstrips the header %s",
                        comparison_lost(c), c->unstripped.items[i].data);
    if (is_shown)
        c->unstripped.count = 0;
}

static bool narrows_in_old(const struct site *site, const struct trial *trial, const void *target)
{
    (void)site;
    return trial->old.narrow_to.len &&
           slice_equal(trial->new.narrow_to, *(const struct slice *)target);
}

/* The host of a rule by which `old` narrows here. */
static const char *name_trigger(struct site *site)
{
    for (size_t i = 0; i < site->old.clause_count; i++) {
        const struct rule *rule = site->old.clauses[i].rule;
        if (rule && rule->narrow_to.len)
            return site_name(site, &rule->host);
    }
    return site_name(site, NULL);
}

/* On the readings in `set`, `old` narrows, and `new` narrows to `target` if that is not empty. */
static void compare_sequels(struct site *site, struct path_set set, struct slice target)
{
    struct comparison *c = site->comparison;
    struct slice old_target = site->old.verdict.narrow_to;
    if (path_set_is_empty(set))
        return;
    const struct finding *later = comparison_look_ahead(c, old_target, target);
    if (!later)
        return;

    struct trial trial;
    bool is_shown = !later->is_unsure &&
                    site_try_set(site, set, (struct claim){narrows_in_old, &target}, &trial);
    const struct example *example = is_shown ? &trial.example : NULL;
    if (target.len)
        comparison_note(c, "narrow_to", example, "after %s has narrowed it to %s, %s",
                        name_trigger(site), (c->inquiry->is_reversed ? old_target : target).data,
                        later->summary);
    else
        comparison_note(c, "narrow_to", example, "%snarrows to %s on %s %s", comparison_lost(c),
                        old_target.data,
                        path_set_is_empty(site->new.narrowing) ? "requests to" : "some requests to",
                        name_trigger(site));
}

/* Where only `new` narrows there is nothing to ask, since its target is no wider than itself. For
 * the same reason, a request of which each policy catches a different reading needs no case. */
void compare_narrowing(struct site *site)
{
    if (!site->old.verdict.narrow_to.len)
        return;
    struct path_set only_old = site_both(site, site->shared, site->old.narrowing);
    struct path_set both = site_both(site, only_old, site->new.narrowing);
    path_set_remove(only_old, both);
    compare_sequels(site, only_old, S(""));
    compare_sequels(site, both, site->new.verdict.narrow_to);
}
