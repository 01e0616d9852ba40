/* Following a fleet: when its changes are applied, when it closes, and what is reported back. */
#include <stdlib.h>

#include "ca/store.h"
#include "rules/json.h"
#include "supervisor/state.h"

enum {
    PROBLEMS_SHOWN_MAX = 16,
    DETAIL_MAX = 512 /* a report that etcd refuses would close the gateway */
};

static json_t *describe_problem(const char *kind, struct slice name, const char *detail,
                                int64_t revision)
{
    return json_pack("{s:o, s:o, s:I}", kind, json_from_text(slice_first(name, SANDBOX_ID_MAX)),
                     "detail", json_from_text(slice_first(slice_of(detail), DETAIL_MAX)),
                     "revision", (json_int_t)revision);
}

static json_int_t revision_of(const json_t *problem)
{
    return json_integer_value(json_object_get(problem, "revision"));
}

/* Keeps the latest, which are what a change has just caused. Takes over `problem`. */
static void add_problem(json_t *problems, json_t *problem)
{
    size_t at = json_array_size(problems);
    while (at > 0 && revision_of(json_array_get(problems, at - 1)) < revision_of(problem))
        at--;
    json_array_insert_new(problems, at, problem);
    json_array_remove(problems, PROBLEMS_SHOWN_MAX);
}

size_t fleet_problem_count(const struct fleet *fleet)
{
    size_t count = json_object_size(fleet->strays);
    map_each(at, &fleet->assignments)
        count += ((const struct assignment *)at->value)->problem != NULL;
    return count;
}

static json_t *make_report(const struct fleet *fleet)
{
    json_t *problems = json_array();
    for (void *at = json_object_iter(fleet->strays); at;
         at = json_object_iter_next(fleet->strays, at))
        add_problem(problems, json_incref(json_object_iter_value(at)));
    map_each(at, &fleet->assignments) {
        const struct assignment *each = at->value;
        if (!each->problem)
            continue;
        json_t *problem =
            describe_problem("sandbox", slice_of(each->id), each->problem, each->problem_revision);
        const struct item *item =
            shelf_get(&fleet->mirror.shelves[SHELF_ASSIGNED], slice_of(each->id));
        struct slice policy =
            json_text(json_object_get(item ? item->json : NULL, "definition"), "policy");
        if (sandbox_id_is_valid(policy))
            json_object_set_new(problem, "uses", json_from_text(policy));
        add_problem(problems, problem);
    }
    return json_pack("{s:I, s:s, s:I, s:o}", "revision", (json_int_t)fleet->revision, "version",
                     POSTERN_VERSION, "problem_count", (json_int_t)fleet_problem_count(fleet),
                     "problems", problems);
}

json_t *fleet_describe(const struct fleet *fleet)
{
    if (!fleet->is_joined)
        return NULL;
    const struct mirror *mirror = &fleet->mirror;
    json_t *view = make_report(fleet);
    json_object_del(view, "version");
    json_object_update_new(
        view,
        json_pack("{s:s, s:b, s:s?, s:o}", "name", mirror->name, "open", fleet->is_open, "etcd",
                  etcd_is_connected(&mirror->etcd) ? etcd_member(&mirror->etcd) : NULL, "trouble",
                  *mirror->trouble.text ? json_from_text(slice_of(mirror->trouble.text))
                                        : json_null()));
    return view;
}

void fleet_audit_refusal(struct supervisor *supervisor, struct slice sandbox_id, const char *text)
{
    report("%s", text);
    supervisor_audit(supervisor, NULL,
                     &(struct record){.action = S("fleet_entry"),
                                      .caller = S("fleet"),
                                      .reason = REASON_MALFORMED_REQUEST,
                                      .sandbox_id = sandbox_id,
                                      .detail = slice_of(text)});
}

static void add_stray(struct supervisor *supervisor, json_t *strays, const char *kind,
                      const struct map_entry *entry, const char *detail)
{
    struct fleet *fleet = &supervisor->fleet;
    struct arena arena = {0};
    const struct item *item = entry->value;
    const char *key = arena_printf(&arena, "%s %llu", kind, (unsigned long long)item->serial);
    json_t *known = json_incref(json_object_get(fleet->strays, key));
    if (!known)
        fleet_audit_refusal(supervisor, S(""),
                            arena_printf(&arena, "the fleet's %s %.*s opens nothing: %s", kind,
                                         SLICE_ARG(slice_first(shelf_name(entry), SANDBOX_ID_MAX)),
                                         detail));
    json_object_set_new(strays, key,
                        known ? known
                              : describe_problem(kind, shelf_name(entry), detail, item->revision));
    arena_free(&arena);
}

/* A policy that is whole, but unfit for this gateway, matters only to a sandbox that names it. */
static void review_strays(struct supervisor *supervisor)
{
    struct fleet *fleet = &supervisor->fleet;
    json_t *strays = json_object();
    map_each(at, &fleet->mirror.shelves[SHELF_POLICIES].items) {
        const struct refusal *refusal = map_get(&fleet->catalog.refusals, shelf_name(at));
        if (refusal && !((const struct item *)at->value)->policy)
            add_stray(supervisor, strays, "policy", at, refusal->error.text);
    }
    map_each(at, &fleet->mirror.shelves[SHELF_ASSIGNED].items)
        if (!sandbox_id_is_valid(shelf_name(at)))
            add_stray(supervisor, strays, "sandbox", at, SANDBOX_ID_RULE);
    json_decref(fleet->strays);
    fleet->strays = strays;
}

/* The caller has taken the earlier one. */
static void build_catalog(struct supervisor *supervisor)
{
    struct fleet *fleet = &supervisor->fleet;
    struct catalog *catalog = &fleet->catalog;
    struct shelf *policies = &fleet->mirror.shelves[SHELF_POLICIES];
    catalog_init(catalog, supervisor->config);
    catalog->config.state_dir =
        arena_printf(&catalog->config.arena, "%s/fleet", supervisor->config->state_dir);
    entries_fill_catalog(policies, catalog);
    catalog_settle(catalog);
    fleet->policies_serial = policies->serial;
}

/* Of the sandboxes that were taken away while the gateway was not running. */
static void sweep_folders(struct fleet *fleet)
{
    const char *state_dir = fleet->catalog.config.state_dir;
    struct buffer ids = {0};
    struct error error;
    bool ok = saved_list(state_dir, &ids, &error);
    for (struct slice rest = buffer_view(&ids); ok && rest.len;) {
        struct slice id = slice_split(&rest, '\0');
        ok = map_get(&fleet->assignments, id) || store_remove(state_dir, id.data, &error);
    }
    if (!ok)
        report("%s", error.text);
    buffer_free(&ids);
}

static void announce(struct supervisor *supervisor)
{
    const struct fleet *fleet = &supervisor->fleet;
    struct error text;
    if (fleet->is_open)
        error_set(&text, "the fleet's sandboxes are open, as of revision %lld",
                  (long long)fleet->revision);
    else
        error_set(&text,
                  "the fleet's sandboxes are closed, since etcd has not been heard for %llu s",
                  (unsigned long long)fleet->mirror.grace_ms / 1000);
    report("%s", text.text);
    supervisor_audit(supervisor, NULL,
                     &(struct record){.action = fleet->is_open ? S("fleet_open") : S("fleet_close"),
                                      .caller = S("fleet"),
                                      .detail = slice_of(text.text)});
}

static void apply(struct supervisor *supervisor, bool has_new_file)
{
    struct fleet *fleet = &supervisor->fleet;
    const struct mirror *mirror = &fleet->mirror;
    bool is_first = !fleet->revision && mirror->revision;
    bool has_turned = fleet->is_open != mirror->is_current;
    bool has_new_terms =
        has_new_file || fleet->policies_serial != mirror->shelves[SHELF_POLICIES].serial;
    fleet->revision = mirror->revision;
    fleet->is_open = mirror->is_current;
    if (fleet->is_open)
        briefing_send_last_moment(supervisor, mirror_last_moment(mirror));
    if (has_turned)
        announce(supervisor);
    struct catalog earlier = fleet->catalog;
    if (has_new_terms)
        build_catalog(supervisor);
    assignments_update(supervisor, has_new_terms || has_turned ? &earlier : NULL);
    if (has_new_terms)
        catalog_free(&earlier);
    review_strays(supervisor);
    if (is_first)
        sweep_folders(fleet);
}

static void run(struct supervisor *supervisor, struct job *job)
{
    (void)job;
    apply(supervisor, false);
}

/* Every worker has the change by now, and has cut what it no longer allows. */
static void done(struct supervisor *supervisor, struct job *job)
{
    (void)job;
    struct fleet *fleet = &supervisor->fleet;
    map_each(at, &fleet->assignments) {
        struct assignment *assignment = at->value;
        const struct sandbox *sandbox = assignment->sandbox;
        if (sandbox && fleet->is_open)
            assignment_set_problem(assignment, sandbox->standing->problem
                                                   ? sandbox->standing->problem
                                                   : sandbox->seat_problem);
    }
    if (!fleet->is_open)
        briefing_send_last_moment(supervisor, 0);
    mirror_report(&fleet->mirror, make_report(fleet));
}

static void on_change(void *owner)
{
    struct supervisor *supervisor = owner;
    jobs_add(supervisor, &supervisor->fleet.job);
}

bool fleet_open(struct supervisor *supervisor, struct error *error)
{
    struct fleet *fleet = &supervisor->fleet;
    const struct settings *settings = &supervisor->inputs.settings;
    if (!supervisor->config->fleet.member_count)
        return true;
    *fleet = (struct fleet){.mirror = {on_change, supervisor}, .job = {.run = run, .done = done}};
    build_catalog(supervisor);
    fleet->is_joined = mirror_open(&fleet->mirror, &supervisor->loop, supervisor->config,
                                   settings->resolvers, settings->resolver_count, error);
    return fleet->is_joined;
}

void fleet_start(struct supervisor *supervisor)
{
    struct fleet *fleet = &supervisor->fleet;
    if (!fleet->is_joined)
        return;
    mirror_report(&fleet->mirror, make_report(fleet));
    mirror_start(&fleet->mirror);
}

void fleet_reconfigure(struct supervisor *supervisor, struct fleet_keys *keys)
{
    if (!supervisor->fleet.is_joined)
        return;
    mirror_take_keys(&supervisor->fleet.mirror, keys);
    apply(supervisor, true);
    on_change(supervisor); /* for the report */
}

void fleet_leave(struct supervisor *supervisor)
{
    if (!supervisor->fleet.is_joined)
        return;
    map_free(&supervisor->fleet.assignments, assignment_free);
    mirror_leave(&supervisor->fleet.mirror);
}

void fleet_free(struct fleet *fleet)
{
    mirror_free(&fleet->mirror);
    catalog_free(&fleet->catalog);
    json_decref(fleet->strays);
}
