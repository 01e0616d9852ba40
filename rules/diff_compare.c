/* One comparison: its findings, the settings that hold for a whole policy, and the comparisons of
 * the policies that follow. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "rules/diff_parts.h"
#include "rules/slots.h"

enum {
    SUMMARY_MAX = 400,
    DEPTH_MAX = 32,
    STEPS_PER_NOTE = 400
};

bool comparison_spend(struct comparison *c, size_t steps)
{
    return budget_spend(&c->inquiry->budget, steps);
}

bool comparison_is_over(const struct comparison *c)
{
    return !c->inquiry->budget.steps || c->is_cut || (c->has_sure_finding && !c->wants_all);
}

const char *comparison_gained(const struct comparison *c)
{
    return c->inquiry->is_reversed ? "no longer " : "";
}

const char *comparison_lost(const struct comparison *c)
{
    return c->inquiry->is_reversed ? "" : "no longer ";
}

static struct finding *find_or_add(struct comparison *c, const char *kind, const char *summary)
{
    for (size_t i = 0; i < c->finding_count; i++)
        if (strcmp(c->findings[i]->summary, summary) == 0)
            return c->findings[i];
    if (c->finding_count == COUNT_OF(c->findings)) {
        c->is_cut = true;
        return NULL;
    }

    struct arena *arena = &c->inquiry->arena;
    struct finding *finding = ARENA_NEW(arena, struct finding, 1);
    *finding = (struct finding){kind, arena_copy(arena, slice_of(summary)).data, .is_unsure = true};
    return c->findings[c->finding_count++] = finding;
}

void comparison_note(struct comparison *c, const char *kind, const struct example *example,
                     const char *format, ...)
{
    if (!comparison_spend(c, STEPS_PER_NOTE) && !example)
        return; /* the doubt may come from the work being cut short, which is reported itself */

    char summary[SUMMARY_MAX + sizeof "..."];
    va_list args;
    va_start(args, format);
    size_t len = (size_t)vsnprintf(summary, SUMMARY_MAX + 1, format, args);
    va_end(args);
    if (len > SUMMARY_MAX)
        strcpy(summary + SUMMARY_MAX, "...");
    comparison_spend(c, len);

    struct finding *finding = find_or_add(c, kind, summary);
    if (!finding || !example)
        return;
    finding->is_unsure = false;
    c->has_sure_finding = true;
    if (example->url && !finding->example.url) {
        finding->example.method = arena_copy(&c->inquiry->arena, slice_of(example->method)).data;
        finding->example.url = arena_copy(&c->inquiry->arena, slice_of(example->url)).data;
    }
}

const struct finding *comparison_best(const struct comparison *c)
{
    const struct finding *best = NULL;
    for (size_t i = 0; i < c->finding_count; i++) {
        if (c->findings[i]->example.url)
            return c->findings[i];
        if (!best || (best->is_unsure && !c->findings[i]->is_unsure))
            best = c->findings[i];
    }
    return best;
}

static void note_setting(struct comparison *c, const char *kind, const struct example *example,
                         const char *key, const char *old, const char *new)
{
    bool is_reversed = c->inquiry->is_reversed;
    comparison_note(c, kind, example, "changes %s from %s to %s", key, is_reversed ? new : old,
                    is_reversed ? old : new);
}

void comparison_note_mode(struct comparison *c, const struct example *example)
{
    note_setting(c, "mode", example, "the mode", mode_name(c->old.policy->mode),
                 mode_name(c->new.policy->mode));
}

static void compare_limit(struct comparison *c, const char *key, uint64_t old, uint64_t new)
{
    struct arena *arena = &c->inquiry->arena;
    if (old && (!new || new > old))
        note_setting(c, "limit", &(struct example){0}, key, arena_printf(arena, "%" PRIu64, old),
                     new ? arena_printf(arena, "%" PRIu64, new) : "unlimited");
}

static void compare_settings(struct comparison *c)
{
    const struct policy *old = c->old.policy;
    const struct policy *new = c->new.policy;
    if (new->mode > old->mode)
        comparison_note_mode(c, &(struct example){0});
    if (new->explains_denials && !old->explains_denials)
        comparison_note(c, "explain_denials", &(struct example){0},
                        "%sresolves every name, to explain denials", comparison_gained(c));

    compare_limit(c, "limits.connections", old->limits.connections, new->limits.connections);
    compare_limit(c, "limits.requests_per_second", old->limits.requests_per_second,
                  new->limits.requests_per_second);
    compare_limit(c, "limits.bytes_up", old->limits.bytes_up, new->limits.bytes_up);
}

bool comparison_new_strips(struct comparison *c, struct slice name)
{
    const struct policy *policy = c->new.policy;
    for (size_t i = 0; i < policy->strip.count && comparison_spend(c, 1 + name.len); i++)
        if (slot_name_matches(policy->strip.items[i], name))
            return true;
    return slot_is_routing_header(name) && !slot_name_matches(name, S("fastly-key"));
}

static void find_unstripped(struct comparison *c)
{
    struct words strip = c->old.policy->strip;
    if (!comparison_spend(c, strip.count * sizeof(struct slice)))
        return;
    c->unstripped.items = ARENA_NEW(&c->inquiry->arena, struct slice, strip.count);
    for (size_t i = 0; i < strip.count; i++)
        if (!comparison_new_strips(c, strip.items[i]))
            c->unstripped.items[c->unstripped.count++] = strip.items[i];
}

/* Two policies that were compared, or are being compared. While that goes on, `new` is assumed to
 * be no wider, since a request that leads back to the same pair shows nothing new. */
struct pair {
    const struct policy *old, *new;
    const struct finding *finding;
    struct pair *older;
};

static bool are_plainly_alike(struct comparison *c)
{
    const struct policy *old = c->old.policy;
    if (old == c->new.policy && c->old.config == c->new.config)
        return true;
    if (strcmp(old->hash, c->new.policy->hash) != 0)
        return false;

    comparison_spend(c, old->rule_count + old->text.len / 16);
    for (size_t i = 0; i < old->rule_count; i++)
        if (old->rules[i].narrow_to.len)
            return false;
    return slice_equal(old->text, c->new.policy->text);
}

void comparison_run(struct comparison *c)
{
    struct inquiry *inquiry = c->inquiry;
    if (are_plainly_alike(c))
        return;

    struct pair *pair = ARENA_NEW(&inquiry->arena, struct pair, 1);
    *pair = (struct pair){c->old.policy, c->new.policy, .older = inquiry->pairs};
    inquiry->pairs = pair;

    compare_settings(c);
    find_unstripped(c);
    compare_hosts(c);
    if (!inquiry->budget.steps)
        find_or_add(c, "complexity", "has rules that take too much work to compare");

    /* Whatever was shown meanwhile may rest on the assumption that has just failed. */
    pair->finding = comparison_best(c);
    for (struct pair **link = &inquiry->pairs; pair->finding && *link != pair;) {
        if ((*link)->finding)
            link = &(*link)->older;
        else
            *link = (*link)->older;
    }
}

static struct stance after(struct comparison *c, struct stance stance, struct slice target)
{
    if (target.len && !slice_equal(target, stance.policy->name)) {
        comparison_spend(c, stance.config->policy_count);
        stance.policy = config_find_policy(stance.config, target);
    }
    return stance;
}

const struct finding *comparison_look_ahead(struct comparison *c, struct slice old_target,
                                            struct slice new_target)
{
    static const struct finding lost = {"narrow_to", "narrows further than can be followed",
                                        .is_unsure = true};
    struct inquiry *inquiry = c->inquiry;
    struct comparison next = {inquiry, after(c, c->old, old_target), after(c, c->new, new_target)};
    for (const struct pair *pair = inquiry->pairs; pair && comparison_spend(c, 2);
         pair = pair->older)
        if (pair->old == next.old.policy && pair->new == next.new.policy)
            return pair->finding;
    if (!next.old.policy || !next.new.policy || inquiry->depth == DEPTH_MAX ||
        !comparison_spend(c, STEPS_PER_NOTE))
        return &lost;

    inquiry->depth++;
    comparison_run(&next);
    inquiry->depth--;
    return comparison_best(&next);
}
