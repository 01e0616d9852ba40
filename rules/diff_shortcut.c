/* Most changes leave most names alone, or only take rules away. The text shows that, at far less
 * cost than working out what the rules permit. */
#include "rules/diff_parts.h"

static bool are_texts_equal(struct comparison *c, struct slice a, struct slice b)
{
    return comparison_spend(c, 2 + a.len / 64) && slice_equal(a, b);
}

static bool are_scopes_equal(struct comparison *c, const struct scope *a, const struct scope *b)
{
    bool are_equal = a->path_count == b->path_count && a->methods.count == b->methods.count;
    for (size_t i = 0; are_equal && i < a->path_count; i++)
        are_equal = are_texts_equal(c, a->paths[i].text, b->paths[i].text);
    for (size_t i = 0; are_equal && i < a->methods.count; i++)
        are_equal = are_texts_equal(c, a->methods.items[i], b->methods.items[i]);
    return are_equal;
}

static struct slice bytes_of(struct networks networks)
{
    return slice_make(networks.items, networks.count * sizeof *networks.items);
}

/* For a name that both match. */
static bool are_rules_equal(struct comparison *c, const struct rule *a, const struct rule *b)
{
    return a->is_deny == b->is_deny && a->host.scheme == b->host.scheme &&
           a->host.port == b->host.port && a->allows_websocket == b->allows_websocket &&
           a->keeps_guest_credentials == b->keeps_guest_credentials &&
           are_scopes_equal(c, &a->scope, &b->scope) &&
           are_texts_equal(c, a->narrow_to, b->narrow_to) &&
           are_texts_equal(c, bytes_of(a->networks), bytes_of(b->networks));
}

static bool grants(const struct rule *rule)
{
    return !rule->is_deny;
}

static bool restricts(const struct rule *rule)
{
    return rule->is_deny || rule->narrow_to.len;
}

/* Whether `rules` has each of `wanted` that is of a sort. Every search goes on from where the last
 * one ended, since most rules keep their order. */
static bool has_each(struct comparison *c, const struct host_rules *rules,
                     const struct host_rules *wanted, bool (*is_of_sort)(const struct rule *))
{
    for (size_t w = 0, at = 0; w < wanted->count; w++) {
        for (size_t tried = 0; is_of_sort(wanted->items[w]); tried++, at++) {
            if (tried == rules->count || !comparison_spend(c, 2))
                return false;
            if (are_rules_equal(c, wanted->items[w], rules->items[at % rules->count]))
                break;
        }
    }
    return true;
}

bool bindings_send_alike(struct comparison *c, const struct binding *old, const struct binding *new)
{
    size_t grants = old->grant.text.len * new->grant.text.len;
    return comparison_spend(c, 4 + (old->prefix.len + grants) / 64 + old->slot.len) &&
           binding_sends_within(old, new);
}

static bool are_bindings_equal(struct comparison *c, const struct binding *a,
                               const struct binding *b)
{
    for (; a && b; a = a->next, b = b->next)
        if (a->host.port != b->host.port || a->kind != b->kind || !bindings_send_alike(c, a, b) ||
            !are_scopes_equal(c, &a->scope, &b->scope))
            return false;
    return !a && !b;
}

static bool is_listed(const struct host_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        if (grants(rules->items[i]))
            return true;
    return false;
}

bool is_plainly_no_wider(struct comparison *c, const struct host_rules *old,
                         const struct host_rules *new)
{
    enum mode mode = c->new.policy->mode;
    if (c->unstripped.count || mode != c->old.policy->mode ||
        (mode == MODE_LEARN && is_listed(old) && !is_listed(new)) ||
        !has_each(c, old, new, grants) || !has_each(c, new, old, restricts) ||
        !are_bindings_equal(c, old->bindings, new->bindings))
        return false;

    for (size_t i = 0; i < old->count; i++) {
        struct slice target = old->items[i]->narrow_to;
        if (target.len && comparison_look_ahead(c, target, target))
            return false;
    }
    return true;
}
