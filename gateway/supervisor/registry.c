#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "ca/store.h"
#include "supervisor/state.h"

static_assert((int)SANDBOXES_MAX < (int)USAGE_SLOTS, "each sandbox needs a slot");

bool registry_init(struct registry *registry, struct error *error)
{
    *registry = (struct registry){.usage_fd = usage_create(error)};
    list_init(&registry->changed);
    return registry->usage_fd >= 0 && (registry->usage = usage_map(registry->usage_fd, error));
}

static void release(void *sandbox)
{
    sandbox_free(sandbox);
}

void registry_free(struct registry *registry)
{
    map_free(&registry->by_id, NULL);
    seating_free(&registry->seating);
    map_free(&registry->by_slot, release);
    usage_unmap(registry->usage);
    if (registry->usage_fd >= 0)
        close(registry->usage_fd);
}

struct sandbox *registry_find(const struct registry *registry, struct slice id)
{
    return map_get(&registry->by_id, id);
}

static struct sandbox *in_slot_of(const struct registry *registry, uint32_t mark)
{
    uint32_t slot = usage_slot(mark);
    return map_get(&registry->by_slot, MAP_KEY(slot));
}

struct sandbox *registry_find_mark(const struct registry *registry, uint64_t mark)
{
    struct sandbox *sandbox = in_slot_of(registry, (uint32_t)mark);
    return sandbox && sandbox->mark == mark ? sandbox : NULL;
}

const struct sandbox *registry_find_unseated(const struct registry *registry)
{
    map_each(entry, &registry->by_id) {
        const struct sandbox *sandbox = entry->value;
        if (sandbox->seat_problem && !sandbox->standing->definition)
            return sandbox;
    }
    return NULL;
}

bool registry_check_seat(struct supervisor *supervisor, const struct seating *seating,
                         const struct sandbox_spec *spec, struct objection *objection)
{
    struct clash clash = seating_check(seating, spec);
    if (clash.other)
        return OBJECT(objection, clash.key, "the %s is already used by sandbox %s%s",
                      clash.what.text, clash.other->id, clash.remedy);
    if (spec->has_address && inputs_has_resolver_at(&supervisor->inputs, &spec->address))
        return OBJECT(objection, "address", "the address %s is a resolver's in /etc/resolv.conf",
                      address_text(&spec->address).text);
    if (spec->has_address && etcd_is_at(&supervisor->fleet.mirror.etcd, &spec->address))
        return OBJECT(objection, "address", "the address %s is an etcd member's",
                      address_text(&spec->address).text);
    return bridge_check_seat(supervisor->bridge, spec, objection);
}

struct sandbox *sandbox_open(const struct config *config, const char *id, struct error *error)
{
    struct ca *ca = store_open_ca(config->state_dir, id, time(NULL), error);
    return ca ? sandbox_open_with(config, id, ca, error) : NULL;
}

struct sandbox *sandbox_open_with(const struct config *config, const char *id, struct ca *ca,
                                  struct error *error)
{
    struct sandbox *sandbox = NEW(struct sandbox);
    sandbox->book.pool = config->pool;
    sandbox->ca = ca;
    if (!saved_read_book(config->state_dir, id, &sandbox->book, error)) {
        sandbox_free(sandbox);
        return NULL;
    }
    saved_read_notes(config->state_dir, id, &sandbox->notes);
    return sandbox;
}

static bool reserve_all(struct book *book, const struct standing *standing,
                        struct objection *objection)
{
    const struct policy *policy = standing->policy;
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
         rule++) {
        struct hostname name;
        if (!rule->is_deny && rule->host.scheme == SCHEME_TCP &&
            !(hostname_parse(&name, rule->host.name) && book_reserve(book, &name)))
            return OBJECT(objection, "policy",
                          "dns.pool has no address left for tcp://%s in sandbox %s; make it larger",
                          rule->host.name.data, standing->spec.id);
    }
    return true;
}

bool sandbox_reserve_addresses(struct sandbox *sandbox, const struct config *config,
                               const struct standing *standing, struct objection *objection)
{
    struct book draft = {.pool = config->pool};
    struct slice known = buffer_view(&sandbox->book.text);
    bool ok = book_read(&draft, known) && reserve_all(&draft, standing, objection) &&
              (buffer_len(&draft.text) == known.len ||
               saved_write_book(config->state_dir, standing->spec.id, &draft, &objection->error));
    book_free(ok ? &sandbox->book : &draft);
    if (ok)
        sandbox->book = draft;
    return ok;
}

void sandbox_free(struct sandbox *sandbox)
{
    job_cancel(&sandbox->narrowing.job);
    buffer_free(&sandbox->narrowing.policy_key);
    buffer_free(&sandbox->narrowing.target);
    buffer_free(&sandbox->notes.context);
    book_free(&sandbox->book);
    ca_free(sandbox->ca);
    standing_free(sandbox->standing);
    free(sandbox->seat_problem);
    free(sandbox);
}

void registry_touch(struct registry *registry, struct sandbox *sandbox)
{
    if (!node_is_listed(&sandbox->in_changed))
        list_append(&registry->changed, &sandbox->in_changed);
}

/* Marks come round only after millions of others, so no socket that is left over bears a new
 * sandbox's. */
static void enrol(struct registry *registry, struct sandbox *sandbox, const char *id)
{
    assert(registry->by_slot.count < USAGE_SLOTS);
    do
        registry->last_mark = bridge_mark_after(registry->last_mark);
    while (in_slot_of(registry, registry->last_mark));

    sandbox->mark = registry->last_mark;
    uint32_t slot = usage_slot(sandbox->mark);
    map_put(&registry->by_slot, MAP_KEY(slot), sandbox);
    map_put(&registry->by_id, slice_of(id), sandbox);
    *registry_usage(registry, sandbox) = (struct usage){.bytes_up = sandbox->notes.bytes_up};
}

void registry_forget_holdings(struct registry *registry)
{
    registry->usage[USAGE_TOTAL].holdings = (struct holdings){0};
    map_each(entry, &registry->by_slot) {
        struct usage *usage = registry_usage(registry, entry->value);
        usage->connections = 0;
        usage->holdings = (struct holdings){0};
    }
}

void registry_install(struct registry *registry, struct sandbox *sandbox, struct standing *standing)
{
    struct sandbox_spec *spec = &standing->spec;
    if (sandbox->standing) {
        const struct sandbox_spec *old = &sandbox->standing->spec;
        sandbox->has_moved |= !sandboxes_share_seat(old, spec);
        seating_remove(&registry->seating, old);
    } else {
        enrol(registry, sandbox, spec->id);
    }
    standing_free(sandbox->standing);
    sandbox->standing = standing;
    seating_add(&registry->seating, spec);
    registry_touch(registry, sandbox);
}

void registry_remove(struct registry *registry, struct sandbox *sandbox)
{
    seating_remove(&registry->seating, &sandbox->standing->spec);
    map_remove(&registry->by_id, slice_of(sandbox->standing->spec.id));
    sandbox->is_gone = true;
    registry_touch(registry, sandbox);
}

static void seat(struct bridge *bridge, struct sandbox *sandbox)
{
    struct error error;
    free(sandbox->seat_problem);
    sandbox->seat_problem = NULL;
    if (bridge_seat(bridge, sandbox->mark, &sandbox->standing->spec, &error))
        return;
    sandbox->seat_problem = memcpy(alloc_zeroed(sizeof error.text), error.text, sizeof error.text);
    report("sandbox %s: %s", sandbox->standing->spec.id, error.text);
}

void registry_seat_all(struct supervisor *supervisor)
{
    map_each(entry, &supervisor->registry.by_id) {
        struct sandbox *sandbox = entry->value;
        if (!node_is_listed(&sandbox->in_changed))
            seat(supervisor->bridge, sandbox);
    }
}

void registry_settle(struct supervisor *supervisor)
{
    struct registry *registry = &supervisor->registry;
    list_each(node, &registry->changed) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, in_changed);
        if (sandbox->is_gone || sandbox->has_moved)
            bridge_unseat(supervisor->bridge, sandbox->mark);
    }
    for (struct node *node; (node = list_shift(&registry->changed));) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, in_changed);
        uint32_t slot = usage_slot(sandbox->mark);
        sandbox->has_moved = sandbox->is_narrowing = false;
        if (sandbox->is_gone)
            sandbox_free(map_remove(&registry->by_slot, MAP_KEY(slot)));
        else
            seat(supervisor->bridge, sandbox);
    }
}

bool registry_save_notes(struct supervisor *supervisor, struct sandbox *sandbox,
                         struct error *error)
{
    const struct config *config =
        sandbox->assignment ? &supervisor->fleet.catalog.config : supervisor->config;
    struct notes notes = {sandbox->notes.context,
                          registry_usage(&supervisor->registry, sandbox)->bytes_up};
    if (!saved_write_notes(config->state_dir, sandbox->standing->spec.id, &notes, error))
        return false;
    sandbox->notes = notes;
    return true;
}
