/* The list of changes, and the questions that are asked about two policies. */
#include "base/encode.h"
#include <stdio.h>

#include "rules/diff_parts.h"

/* A summary quotes the policy, which need not be UTF-8. */
static json_t *json_of_text(const char *text)
{
    struct buffer quoted = {0};
    encode_json_utf8(&quoted, slice_of(text));
    json_t *json = json_loads(buffer_string(&quoted), JSON_DECODE_ANY, NULL);
    buffer_free(&quoted);
    return json;
}

void diff_add(struct diff *diff, bool is_wider, const char *subject, const struct finding *finding)
{
    json_t **list = is_wider ? &diff->widenings : &diff->narrowings;
    diff->is_wider |= is_wider;
    if (json_array_size(*list) == DIFF_LISTED_MAX) {
        diff->is_cut = true;
        return;
    }

    json_t *change = json_pack("{s:s, s:o, s:s, s:o}", "direction", is_wider ? "wider" : "narrower",
                               "subject", json_of_text(subject), "kind", finding->kind, "summary",
                               json_of_text(finding->summary));
    if (finding->example.url)
        json_object_set_new(change, "example",
                            json_pack("{s:s, s:s}", "method", finding->example.method, "url",
                                      finding->example.url));
    if (finding->is_unsure)
        json_object_set_new(change, "unsure", json_true());
    *list = *list ? *list : json_array();
    json_array_append_new(*list, change);
}

void diff_add_widening(struct diff *diff, const char *subject, const char *kind,
                       const char *summary)
{
    diff_add(diff, true, subject, &(struct finding){kind, summary});
}

json_t *diff_json(const struct diff *diff)
{
    json_t *changes = json_array();
    json_array_extend(changes, diff->widenings);
    json_array_extend(changes, diff->narrowings);
    json_t *json = json_pack("{s:b, s:o}", "wider", diff->is_wider, "changes", changes);
    if (diff->is_cut)
        json_object_set_new(json, "truncated", json_true());
    return json;
}

void diff_free(struct diff *diff)
{
    json_decref(diff->widenings);
    json_decref(diff->narrowings);
    *diff = (struct diff){0};
}

static void list_gains(struct diff *diff, const char *subject, struct stance from, struct stance to,
                       bool is_reversed)
{
    /* No decision rests on the narrowings, so they get less of the work. */
    struct inquiry inquiry = {{is_reversed ? BUDGET_STEPS / 4 : BUDGET_STEPS}, is_reversed};
    struct comparison c = {&inquiry, from, to, .wants_all = true};
    comparison_run(&c);

    /* A narrowing that might not be one is of no use to anybody. */
    for (size_t i = 0; i < c.finding_count; i++)
        if (!is_reversed || !c.findings[i]->is_unsure)
            diff_add(diff, !is_reversed, subject, c.findings[i]);
    diff->is_cut |= c.is_cut || !inquiry.budget.steps;
    arena_free(&inquiry.arena);
}

void diff_policies(struct diff *diff, const char *subject, struct stance old, struct stance new)
{
    list_gains(diff, subject, old, new, false);
    list_gains(diff, subject, new, old, true);
}

static void list_openings(struct diff *diff, const char *subject, struct openings from,
                          struct openings to, bool is_reversed)
{
    for (size_t i = 0; i < to.count; i++) {
        const struct opening *opening = &to.items[i];
        if (openings_cover(from, opening))
            continue;
        char summary[128];
        snprintf(summary, sizeof summary, "%slets %s%s open port %u of the guest",
                 is_reversed ? "no longer " : "", opening->is_from_host ? "the gateway's " : "",
                 opening_source(opening).text, opening->port);
        diff_add(diff, !is_reversed, subject, &(struct finding){"inbound", summary});
    }
}

void diff_inbound(struct diff *diff, const char *subject, struct openings old, struct openings new)
{
    list_openings(diff, subject, old, new, false);
    list_openings(diff, subject, new, old, true);
}

bool diff_is_wider(struct stance old, struct stance new)
{
    struct inquiry inquiry = {.budget = {BUDGET_STEPS}};
    struct comparison c = {&inquiry, old, new};
    comparison_run(&c);
    arena_free(&inquiry.arena);
    return c.finding_count > 0;
}

static bool check_target(struct stance stance, struct slice name, struct error *error)
{
    struct stance target = {stance.config, config_find_policy(stance.config, name)};
    if (!target.policy)
        return FAIL(error, "there is no policy %s to narrow to", name.data);

    struct inquiry inquiry = {.budget = {BUDGET_STEPS}};
    struct comparison c = {&inquiry, stance, target, .wants_all = true};
    comparison_run(&c);

    const struct finding *finding = comparison_best(&c);
    if (finding) {
        const struct example *example = &finding->example;
        error_set(error, "cannot narrow to %s, which %s wider than this policy: it %s%s", name.data,
                  finding->is_unsure ? "may be" : "is", finding->summary,
                  example->url ? arena_printf(&inquiry.arena, " (for example, %s %s)",
                                              example->method, example->url)
                               : "");
    }
    arena_free(&inquiry.arena);
    return c.finding_count == 0;
}

bool diff_check_narrowing(struct stance stance, unsigned *line, struct error *error)
{
    struct map checked = {0};
    bool ok = true;
    for (size_t i = 0; i < stance.policy->rule_count && ok; i++) {
        struct rule *rule = &stance.policy->rules[i];
        if (!rule->narrow_to.len || map_get(&checked, rule->narrow_to))
            continue;
        map_put(&checked, rule->narrow_to, rule);
        *line = rule->line;
        ok = check_target(stance, rule->narrow_to, error);
    }
    map_free(&checked, NULL);
    return ok;
}
