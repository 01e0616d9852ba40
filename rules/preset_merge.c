/* Making presets that overlap into one set of plain rules and bindings.
 *
 * The policy's canonical text must be valid without its presets, and there no two bindings may
 * overlap. So where two send the same secret in the same way, the narrower gives up each pair of a
 * method and a path that the wider covers. */
#include "rules/judge.h"
#include "rules/preset_parts.h"

void preset_merge_rules(struct policy *policy)
{
    struct map seen = {0};
    struct buffer text = {0};
    size_t kept = 0;
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];
        if (rule->preset) {
            buffer_clear(&text);
            buffer_add_char(&text, rule->is_deny ? '-' : '+');
            rule_write(rule, &text);
            if (map_get(&seen, buffer_view(&text)))
                continue;
            map_put(&seen, buffer_view(&text), policy);
        }
        policy->rules[kept++] = *rule;
    }
    policy->rule_count = kept;
    buffer_free(&text);
    map_free(&seen, NULL);
}

/* A scope is taken as a table of cells, each one method and one path. "Any" is one row or column.
 */
static size_t row_count(const struct scope *scope)
{
    return scope->methods.count ? scope->methods.count : 1;
}

static size_t column_count(const struct scope *scope)
{
    return scope->path_count ? scope->path_count : 1;
}

/* Bounds the work. A larger binding of the policy's own is not merged, so its overlaps are errors.
 */
static bool is_small(const struct scope *scope)
{
    return row_count(scope) * column_count(scope) <= 256;
}

static bool can_merge(const struct binding *a, const struct binding *b)
{
    return is_small(&a->scope) && is_small(&b->scope) && slice_equal(a->host.name, b->host.name) &&
           a->host.port == b->host.port && binding_sends_within(a, b) && binding_sends_within(b, a);
}

/* The bindings that one overlaps, and can merge with. */
struct partners {
    const struct binding **items; /* with room for all of the policy's */
    size_t count;
};

static void find_partners(const struct policy *policy, const struct binding *binding,
                          struct partners *out)
{
    /* The presets' bindings come last, and one of the policy's own merges only with those. */
    out->count = 0;
    for (size_t i = policy->binding_count;
         i-- > 0 && (binding->preset || policy->bindings[i].preset);) {
        const struct binding *other = &policy->bindings[i];
        if (other != binding && can_merge(other, binding) &&
            scopes_overlap(&other->scope, &binding->scope))
            out->items[out->count++] = other;
    }
}

static struct scope cell_at(const struct scope *scope, size_t row, size_t column)
{
    struct scope cell = {0};
    if (scope->methods.count)
        cell.methods = (struct words){&scope->methods.items[row], 1};
    if (scope->path_count) {
        cell.paths = &scope->paths[column];
        cell.path_count = 1;
    }
    return cell;
}

/* Whether `other` has a cell that takes the place of `cell`: a wider one, or an equal one if it
 * `wins_ties`. So of any cells that cover each other, exactly one stays. */
static bool displaces(const struct scope *other, const struct scope *cell, bool wins_ties)
{
    if (!scope_includes(other, cell))
        return false;
    for (size_t row = 0; row < row_count(other); row++) {
        for (size_t column = 0; column < column_count(other); column++) {
            struct scope rival = cell_at(other, row, column);
            if (scope_includes(&rival, cell) && (wins_ties || !scope_includes(cell, &rival)))
                return true;
        }
    }
    return false;
}

static bool is_displaced(const struct partners *partners, const struct binding *binding,
                         const struct scope *cell)
{
    for (size_t i = 0; i < partners->count; i++)
        if (displaces(&partners->items[i]->scope, cell, partners->items[i] < binding))
            return true;
    return false;
}

static bool have_same_paths(const struct scope *a, const struct scope *b)
{
    bool same = a->path_count == b->path_count;
    for (size_t i = 0; same && i < a->path_count; i++)
        same = slice_equal(a->paths[i].text, b->paths[i].text);
    return same;
}

/* Writes what is left of `binding`, as at most one binding for each method. Returns how many. */
static size_t write_remainder(struct arena *arena, const struct binding *binding,
                              const struct partners *partners, struct binding *out)
{
    const struct scope *whole = &binding->scope;
    size_t count = 0;
    bool continues = false;
    for (size_t row = 0; row < row_count(whole); row++) {
        struct scope rest = {.methods = cell_at(whole, row, 0).methods};
        rest.paths = ARENA_NEW(arena, struct path_pattern, whole->path_count);
        bool is_left = false;
        for (size_t column = 0; column < column_count(whole); column++) {
            struct scope cell = cell_at(whole, row, column);
            if (is_displaced(partners, binding, &cell))
                continue;
            is_left = true;
            if (cell.path_count)
                rest.paths[rest.path_count++] = cell.paths[0];
        }

        if (is_left && continues && have_same_paths(&out[count - 1].scope, &rest)) {
            out[count - 1].scope.methods.count++; /* its methods are a run of the original's */
        } else if (is_left) {
            out[count] = *binding;
            out[count++].scope = rest;
        }
        continues = is_left;
    }
    return count;
}

void preset_merge_bindings(struct policy *policy)
{
    size_t room = 0;
    bool has_preset = false;
    for (size_t i = 0; i < policy->binding_count; i++) {
        room += row_count(&policy->bindings[i].scope);
        has_preset |= policy->bindings[i].preset != NULL;
    }
    if (!has_preset)
        return;

    struct binding *merged = ARENA_NEW(&policy->arena, struct binding, room);
    struct arena scratch = {0};
    struct partners partners = {ARENA_NEW(&scratch, const struct binding *, policy->binding_count),
                                0};
    size_t count = 0;
    for (size_t i = 0; i < policy->binding_count; i++) {
        const struct binding *binding = &policy->bindings[i];
        struct destination to = {binding->host.scheme, binding->host.name, binding->host.port};
        /* A policy may deny one of a preset's hosts, and then nothing is sent there. */
        if (binding->preset && judge_destination(policy, &to).fault.reason)
            continue;
        find_partners(policy, binding, &partners);
        if (partners.count)
            count += write_remainder(&policy->arena, binding, &partners, &merged[count]);
        else
            merged[count++] = *binding;
    }
    arena_free(&scratch);
    policy->bindings = merged;
    policy->binding_count = count;
}
