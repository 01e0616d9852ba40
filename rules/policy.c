#include "rules/policy.h"

#include <stdlib.h>

bool words_contain(struct words words, struct slice word)
{
    for (size_t i = 0; i < words.count; i++)
        if (slice_equal(words.items[i], word))
            return true;
    return false;
}

bool scopes_overlap(const struct scope *a, const struct scope *b)
{
    bool share_method = !a->methods.count || !b->methods.count;
    for (size_t i = 0; i < a->methods.count; i++)
        for (size_t j = 0; j < b->methods.count; j++)
            share_method |= slice_equal(a->methods.items[i], b->methods.items[j]);

    bool share_path = !a->path_count || !b->path_count;
    for (size_t i = 0; i < a->path_count; i++)
        for (size_t j = 0; j < b->path_count; j++)
            share_path |= path_patterns_overlap(&a->paths[i], &b->paths[j]);
    return share_method && share_path;
}

bool scope_includes(const struct scope *outer, const struct scope *inner)
{
    bool includes = (inner->methods.count || !outer->methods.count) &&
                    (inner->path_count || !outer->path_count);
    for (size_t i = 0; includes && outer->methods.count && i < inner->methods.count; i++)
        includes = words_contain(outer->methods, inner->methods.items[i]);
    for (size_t i = 0; includes && outer->path_count && i < inner->path_count; i++) {
        includes = false;
        for (size_t o = 0; !includes && o < outer->path_count; o++)
            includes = path_pattern_includes(&outer->paths[o], &inner->paths[i]);
    }
    return includes;
}

const char *mode_name(enum mode mode)
{
    static const char *const names[MODE_COUNT] = {
        [MODE_ENFORCE] = "enforce", [MODE_LEARN] = "learn", [MODE_OBSERVE] = "observe"};
    assert(mode < MODE_COUNT);
    return names[mode];
}

/* The count of holders is no part of what `const` promises. */

const struct policy *policy_hold(const struct policy *policy)
{
    if (policy)
        ((struct policy *)policy)->holders++;
    return policy;
}

void policy_free(const struct policy *policy)
{
    struct policy *own = (struct policy *)policy;
    if (!own || --own->holders > 0)
        return;
    map_free(&own->rules_by_name, NULL);
    map_free(&own->rules_by_path, NULL);
    map_free(&own->bindings_by_name, NULL);
    map_free(&own->bindings_by_suffix, NULL);
    arena_free(&own->arena);
    free(own);
}
