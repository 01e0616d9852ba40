/* From a fleet's entries to the registry. An entry that cannot be enforced as it is written takes
 * its sandbox out: the one before it might have allowed more. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "ca/store.h"
#include "rules/diff.h"
#include "supervisor/state.h"

#define CLOSED_FOR_GRACE "etcd has been out of reach for longer than fleet.grace"

enum {
    NARROWING_PATIENCE_MS = 10000
};

/* One pass over the assignments. */
struct pass {
    const struct config *earlier, *now;
    struct map widens; /* by the keys of two policies: one of the two below */
    bool yes, no;
};

static const struct item *item_of(const struct assignment *assignment, enum shelf_kind kind)
{
    return shelf_get(&assignment->supervisor->fleet.mirror.shelves[kind], slice_of(assignment->id));
}

static uint64_t serial_of(const struct item *item)
{
    return item ? item->serial : 0;
}

static void stop_narrowing(struct assignment *assignment)
{
    node_remove(&assignment->write.node);
    deadline_clear(&assignment->patience);
}

void assignment_free(void *value)
{
    struct assignment *assignment = value;
    stop_narrowing(assignment);
    if (assignment->sandbox)
        assignment->sandbox->assignment = NULL;
    free(assignment->problem);
    free(assignment);
}

static void on_narrowing_late(struct deadline *deadline)
{
    struct assignment *assignment = CONTAINER_OF(deadline, struct assignment, patience);
    stop_narrowing(assignment);
    report("sandbox %s cannot narrow: etcd did not record it in time", assignment->id);
    narrowing_answer(assignment->supervisor, assignment->sandbox, true);
}

void assignment_narrow(struct assignment *assignment, const char *to)
{
    struct supervisor *supervisor = assignment->supervisor;
    assignment->write.to = to;
    deadline_set(&supervisor->loop, &assignment->patience, NARROWING_PATIENCE_MS,
                 on_narrowing_late);
    mirror_write(&supervisor->fleet.mirror, &assignment->write);
}

void assignment_set_problem(struct assignment *assignment, const char *problem)
{
    struct slice text = slice_of(problem);
    if (slice_equal(text, slice_of(assignment->problem)))
        return;
    free(assignment->problem);
    assignment->problem = problem ? memcpy(alloc_zeroed(text.len + 1), problem, text.len) : NULL;
    assignment->problem_revision = assignment->supervisor->fleet.revision;
    if (!problem)
        return;
    struct error message;
    error_set(&message, "the fleet's sandbox %s passes nothing: %s", assignment->id, problem);
    fleet_audit_refusal(assignment->supervisor, slice_of(assignment->id), message.text);
}

static void audit(struct assignment *assignment, const char *action, const char *caller,
                  bool widens)
{
    struct error detail;
    error_set(&detail, "revision %lld", (long long)assignment->supervisor->fleet.revision);
    supervisor_audit(assignment->supervisor, assignment->sandbox,
                     &(struct record){.action = slice_of(action),
                                      .caller = slice_of(caller),
                                      .is_widening = widens,
                                      .detail = slice_of(detail.text)});
}

static void take_out(struct assignment *assignment)
{
    stop_narrowing(assignment);
    if (assignment->sandbox) {
        assignment->sandbox->assignment = NULL;
        registry_remove(&assignment->supervisor->registry, assignment->sandbox);
    }
    assignment->sandbox = NULL;
}

static void retire(struct assignment *assignment)
{
    struct fleet *fleet = &assignment->supervisor->fleet;
    struct error error;
    if (assignment->sandbox)
        audit(assignment, "sandbox_delete", "fleet", false);
    take_out(assignment);
    if (!store_remove(fleet->catalog.config.state_dir, assignment->id, &error))
        report("%s", error.text);
    assignment_free(map_remove(&fleet->assignments, slice_of(assignment->id)));
}

/* The folder holds its counts, context and addresses, unless those are an earlier namesake's. */
static bool claim_folder(const struct assignment *assignment, struct error *error)
{
    const char *state_dir = assignment->supervisor->fleet.catalog.config.state_dir;
    struct arena arena = {0};
    struct buffer found = {0};
    const char *path = store_path(&arena, state_dir, assignment->id, "created");
    struct slice own = slice_of(arena_printf(&arena, "%lld\n", (long long)assignment->created));
    bool ok = (file_read(path, KIB, &found, error) && slice_equal(buffer_view(&found), own)) ||
              (store_remove(state_dir, assignment->id, error) && file_make_parents(path, error) &&
               file_replace_lazily(path, own, 0600, error));
    buffer_free(&found);
    arena_free(&arena);
    return ok;
}

/* Gives the assignment a sandbox with that CA. A new one is not yet installed. */
static bool take_ca(struct assignment *assignment, const char *sealed, struct error *error)
{
    struct fleet *fleet = &assignment->supervisor->fleet;
    uint64_t hash = map_hash(slice_of(sealed));
    if (assignment->sandbox && hash == assignment->ca_hash)
        return true;
    struct ca *ca =
        fleet_keys_unseal(&fleet->mirror.keys, sealed, assignment->id, &(bool){false}, error);
    if (!ca || (!assignment->sandbox && !claim_folder(assignment, error))) {
        ca_free(ca);
        return false;
    }
    assignment->ca_hash = hash;
    if (!assignment->sandbox)
        return (assignment->sandbox =
                    sandbox_open_with(&fleet->catalog.config, assignment->id, ca, error));
    ca_free(assignment->sandbox->ca);
    assignment->sandbox->ca = ca;
    return true;
}

static bool has_room(struct assignment *assignment, const struct sandbox_spec *spec,
                     struct error *error)
{
    struct registry *registry = &assignment->supervisor->registry;
    struct objection objection = {0};
    if (!assignment->sandbox && registry_find(registry, slice_of(assignment->id)))
        return FAIL(error, "the gateway has a sandbox of its own with that id");
    if (!assignment->sandbox && registry->by_slot.count >= SANDBOXES_MAX)
        return FAIL(error, "a gateway has at most %d sandboxes", SANDBOXES_MAX);
    return registry_check_seat(assignment->supervisor, &registry->seating, spec, &objection) ||
           FAIL(error, "%s", objection.error.text);
}

static bool prepare(struct assignment *assignment, const struct placement *placement,
                    const struct standing *standing, struct error *error)
{
    struct objection objection = {0};
    if (!has_room(assignment, &standing->spec, error) ||
        !take_ca(assignment, placement->sealed_ca, error))
        return false;
    if (sandbox_reserve_addresses(assignment->sandbox,
                                  &assignment->supervisor->fleet.catalog.config, standing,
                                  &objection))
        return true;
    if (!assignment->sandbox->mark) {
        sandbox_free(assignment->sandbox);
        assignment->sandbox = NULL;
    }
    return FAIL(error, "%s", objection.error.text);
}

static bool is_same(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static bool grants_the_same(const struct standing *a, const struct standing *b)
{
    return slice_equal(a->policy->key, b->policy->key) &&
           slice_equal(a->spec.policy->key, b->spec.policy->key) && is_same(a->problem, b->problem);
}

/* The gate is in the command, and this is how a change that went round it still shows. */
static bool widens(struct pass *pass, const struct standing *before, const struct standing *after)
{
    struct buffer key = {0};
    buffer_printf(&key, "%.*s %.*s", SLICE_ARG(before->policy->key), SLICE_ARG(after->policy->key));
    bool *answer = map_get(&pass->widens, buffer_view(&key));
    if (!answer) {
        answer = diff_is_wider((struct stance){pass->earlier, before->policy},
                               (struct stance){pass->now, after->policy})
                     ? &pass->yes
                     : &pass->no;
        map_put(&pass->widens, buffer_view(&key), answer);
    }
    buffer_free(&key);

    bool is_wider = *answer;
    for (size_t i = 0; i < after->spec.inbound.count; i++)
        is_wider |= !openings_cover(before->spec.inbound, &after->spec.inbound.items[i]);
    return is_wider;
}

/* Replies that were held for a narrowing are judged again by whatever has come instead. */
static void install(struct pass *pass, struct assignment *assignment, struct standing *standing)
{
    struct supervisor *supervisor = assignment->supervisor;
    struct sandbox *sandbox = assignment->sandbox;
    const struct standing *before = sandbox->standing;
    bool has_narrowed =
        assignment_is_narrowing(assignment) && is_same(standing->narrowed_to, assignment->write.to);
    bool is_wider =
        before && !is_same(before->problem, CLOSED_FOR_GRACE) && widens(pass, before, standing);
    const char *action = has_narrowed ? "narrow" : before ? "sandbox_update" : "sandbox_create";

    sandbox->assignment = assignment;
    sandbox->is_narrowing = has_narrowed;
    registry_install(&supervisor->registry, sandbox, standing);
    audit(assignment, action, has_narrowed ? "policy" : "fleet", is_wider);
    if (assignment_is_narrowing(assignment))
        narrowing_answer(supervisor, sandbox, false);
    stop_narrowing(assignment);
}

static bool is_outdated(const struct assignment *assignment)
{
    return assignment->assigned_serial != serial_of(item_of(assignment, SHELF_ASSIGNED)) ||
           assignment->narrowed_serial != serial_of(item_of(assignment, SHELF_NARROWED));
}

static void update(struct pass *pass, struct assignment *assignment)
{
    struct fleet *fleet = &assignment->supervisor->fleet;
    const struct item *assigned = item_of(assignment, SHELF_ASSIGNED);
    const struct item *narrowed = item_of(assignment, SHELF_NARROWED);
    bool is_news = is_outdated(assignment);
    assignment->assigned_serial = assigned->serial;
    assignment->narrowed_serial = serial_of(narrowed);
    assignment->write.assigned_revision = assigned->revision;
    assignment->write.narrowed_revision = item_revision(narrowed);
    if (is_news)
        assignment_set_problem(assignment, NULL); /* so that one which stays is said again */

    struct error error;
    struct placement placement;
    struct standing *standing = NULL;
    if (entries_read_placement(&placement, assigned, narrowed, &error))
        standing = catalog_standing(&fleet->catalog, assignment->id, placement.definition,
                                    placement.narrowed_to, &error);
    if (standing && !fleet->is_open)
        standing_close(standing, CLOSED_FOR_GRACE);

    if (standing && !is_news && assignment->sandbox &&
        grants_the_same(assignment->sandbox->standing, standing)) {
        standing_free(standing);
    } else if (standing && prepare(assignment, &placement, standing, &error)) {
        install(pass, assignment, standing);
    } else {
        standing_free(standing);
        take_out(assignment);
        assignment_set_problem(assignment, error.text);
    }
}

static void follow_listing(struct supervisor *supervisor)
{
    struct fleet *fleet = &supervisor->fleet;
    for (const struct map_entry *at = map_next(&fleet->assignments, NULL), *next; at; at = next) {
        next = map_next(&fleet->assignments, at);
        struct assignment *assignment = at->value;
        const struct item *item = item_of(assignment, SHELF_ASSIGNED);
        if (!item || item->created != assignment->created)
            retire(assignment);
    }
    map_each(at, &fleet->mirror.shelves[SHELF_ASSIGNED].items) {
        struct slice id = shelf_name(at);
        if (!sandbox_id_is_valid(id) || map_get(&fleet->assignments, id))
            continue;
        struct assignment *assignment = NEW(struct assignment);
        *assignment =
            (struct assignment){supervisor, .created = ((const struct item *)at->value)->created,
                                .write.id = assignment->id};
        memcpy(assignment->id, id.data, id.len);
        map_put(&fleet->assignments, id, assignment);
    }
}

/* Those that have changed give up their seats first, so that two can swap. Those that have none
 * come last, so that they take nobody's. */
void assignments_update(struct supervisor *supervisor, const struct catalog *earlier)
{
    const struct config *now = &supervisor->fleet.catalog.config;
    struct pass pass = {earlier ? &earlier->config : now, now, .yes = true};
    const struct map *all = &supervisor->fleet.assignments;
    follow_listing(supervisor);
    map_each(at, all) {
        const struct assignment *assignment = at->value;
        if (assignment->sandbox && is_outdated(assignment))
            seating_remove(&supervisor->registry.seating, &assignment->sandbox->standing->spec);
    }
    map_each(at, all) {
        struct assignment *assignment = at->value;
        if (assignment->sandbox && (earlier || is_outdated(assignment)))
            update(&pass, assignment);
    }
    map_each(at, all)
        if (!((struct assignment *)at->value)->sandbox)
            update(&pass, at->value);
    map_free(&pass.widens, NULL);
}
