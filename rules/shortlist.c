/* The files form a tree of path segments for each name. A place in it is known by a hash of the way
 * there. A guest can make its path collide with any place, so what is found proves nothing: the
 * name is compared here, and the path by the judge. */
#include "rules/shortlist.h"

#include <stdlib.h>

enum {
    STANDING_MAX = 4, /* of a kind: so few are quicker to try than to look up */
    DEPTH_MAX = 8     /* it bounds a search; a longer pattern is filed by its start */
};

/* A place holds a list of these. It ends in one with no rule, so that no place is empty. */
struct entry {
    const struct rule *rule;
    const struct entry *next;
};

static uint64_t root_of(const struct rule *rule)
{
    return map_hash(rule->host.name);
}

static uint64_t place_below(uint64_t place, struct slice segment)
{
    for (size_t i = 0; i < segment.len; i++)
        place = map_hash_more(place, ascii_lower(segment.data[i]));
    return map_hash_more(place, '/');
}

static const struct entry *open_place(struct policy *policy, uint64_t place)
{
    static const struct entry end;
    if (!map_get(&policy->rules_by_path, MAP_KEY(place)))
        map_put(&policy->rules_by_path, MAP_KEY(place), (void *)&end);
    return map_get(&policy->rules_by_path, MAP_KEY(place));
}

static void file_under(struct policy *policy, const struct rule *rule, struct slice form)
{
    uint64_t place = root_of(rule);
    struct slice rest = path_form_stem(form);
    for (unsigned depth = 0; rest.len && depth < DEPTH_MAX; depth++) {
        struct slice segment = path_take_segment(&rest);
        open_place(policy, place);
        place = place_below(place, slice_has_any(segment, "*") ? S("*") : segment);
    }
    struct entry *entry = ARENA_NEW(&policy->arena, struct entry, 1);
    *entry = (struct entry){rule, open_place(policy, place)};
    map_put(&policy->rules_by_path, MAP_KEY(place), entry);
}

static void file(struct policy *policy, const struct rule *rule)
{
    const struct scope *scope = &rule->scope;
    for (const struct path_pattern *path = scope->paths; path < scope->paths + scope->path_count;
         path++)
        for (size_t i = 0; i < path->form_count; i++)
            file_under(policy, rule, path->forms[i]);
}

/* How many rules like this one there were before it. */
static size_t count_in(struct map *kinds, const struct rule *rule, struct arena *arena)
{
    struct rule kind = *rule;
    struct buffer key = {0};
    kind.scope.path_count = 0;
    buffer_add_number(&key, rule->is_deny, 1);
    buffer_add_number(&key, rule->allows_websocket, 1);
    rule_write(&kind, &key);

    size_t *count = map_get(kinds, buffer_view(&key));
    if (!count) {
        count = ARENA_NEW(arena, size_t, 1);
        map_put(kinds, buffer_view(&key), count);
    }
    buffer_free(&key);
    return (*count)++;
}

static void prepare_name(struct policy *policy, struct rule *first)
{
    struct map kinds = {0};
    struct arena arena = {0};
    struct rule *standing = first;
    for (struct rule *rule = first->next; rule; rule = rule->next) {
        /* Of those that narrow, it is the last that counts. */
        if (rule->scope.path_count && !rule->narrow_to.len &&
            count_in(&kinds, rule, &arena) >= STANDING_MAX) {
            file(policy, rule);
            first->has_filed = true;
        } else {
            standing->next_standing = rule;
            standing = rule;
        }
    }
    map_free(&kinds, NULL);
    arena_free(&arena);
}

void shortlist_prepare(struct policy *policy)
{
    map_each(entry, &policy->rules_by_name)
        prepare_name(policy, entry->value);
}

static void gather(const struct policy *policy, uint64_t place, struct slice path,
                   struct buffer *found)
{
    struct step {
        uint64_t place;
        struct slice rest;
        unsigned depth;
    } steps[DEPTH_MAX + 1] = {{place, path}};

    for (size_t count = 1; count > 0;) {
        struct step step = steps[--count];
        const struct entry *entry = map_get(&policy->rules_by_path, MAP_KEY(step.place));
        if (!entry)
            continue;
        for (; entry->rule; entry = entry->next)
            buffer_add(found, slice_make(&entry->rule, sizeof(const struct rule *)));
        if (step.rest.len && step.depth++ < DEPTH_MAX) {
            struct slice segment = path_take_segment(&step.rest);
            steps[count++] = (struct step){place_below(step.place, S("*")), step.rest, step.depth};
            if (!slice_equal(segment, S("*")))
                steps[count++] =
                    (struct step){place_below(step.place, segment), step.rest, step.depth};
        }
    }
}

static int compare_rules(const void *a, const void *b)
{
    const struct rule *first = *(const struct rule *const *)a;
    const struct rule *second = *(const struct rule *const *)b;
    return (first > second) - (first < second);
}

struct shortlist shortlist_for(const struct policy *policy, const struct rule *first,
                               const struct path_readings *readings, struct arena *arena)
{
    struct buffer found = {0};
    for (size_t i = 0; i < readings->count && !readings->is_unbounded; i++)
        gather(policy, root_of(first), readings->items[i], &found);

    const struct rule **rules = (void *)found.data;
    size_t count = buffer_len(&found) / sizeof(const struct rule *);
    struct shortlist list = {ARENA_NEW(arena, const struct rule *, count)};
    if (count > 1)
        qsort(rules, count, sizeof(const struct rule *), compare_rules);
    for (size_t i = 0; i < count; i++)
        if ((i == 0 || rules[i] != rules[i - 1]) &&
            slice_equal(rules[i]->host.name, first->host.name))
            list.rules[list.count++] = rules[i];
    buffer_free(&found);
    return list;
}
