#include "supervisor/roster.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "supervisor/state.h"

#define SUSPENDED "sandbox %s is suspended, and passes nothing: %s"
#define LEFT_OUT  "sandbox %s is left out, and passes nothing: %s"

struct entry {
    struct standing *standing;
    struct sandbox *sandbox; /* NULL for a new one, until it is prepared */
    uint64_t expires_ms;
};

static void add(struct roster *roster, struct standing *standing, uint64_t expires_ms)
{
    struct slice id = slice_of(standing->spec.id);
    struct entry *entry = NEW(struct entry);
    *entry = (struct entry){standing, registry_find(&roster->supervisor->registry, id), expires_ms};
    map_put(&roster->entries, id, entry);
    seating_add(&roster->seating, &standing->spec);
}

static bool add_entry_of_file(struct roster *roster, const struct sandbox_spec *spec,
                              struct error *error)
{
    struct objection objection = {0};
    if (!registry_check_seat(roster->supervisor, &roster->seating, spec, &objection)) {
        *error = objection.error;
        return false;
    }
    const struct sandbox *namesake =
        registry_find(&roster->supervisor->registry, slice_of(spec->id));
    if (namesake && namesake->assignment)
        return FAIL(error, "the fleet has a sandbox %s here; choose another id", spec->id);
    struct saved saved;
    if (!saved_read(roster->config->state_dir, spec->id, &saved, error))
        return false;
    bool ok =
        !saved.definition ||
        FAIL(error, "the API made a sandbox %s; remove that first, or choose another id", spec->id);
    if (ok)
        add(roster, standing_of_entry(roster->config, spec, saved.narrowed_to), 0);
    json_decref(saved.json);
    return ok;
}

bool roster_add_file(struct roster *roster, struct error *error)
{
    map_each(at, &roster->supervisor->registry.by_id) {
        struct sandbox *sandbox = at->value;
        if (sandbox->assignment)
            seating_add(&roster->seating, &sandbox->standing->spec);
    }
    const struct config *config = roster->config;
    for (size_t i = 0; i < config->sandbox_count; i++)
        if (!add_entry_of_file(roster, &config->sandboxes[i], error))
            return FAIL_CONTEXT(error, "%s:%u", config->path, config->sandboxes[i].line);
    return true;
}

/* False if it is suspended, and the error then says why. */
static bool add_definition(struct roster *roster, const char *id, const struct saved *saved,
                           struct error *error)
{
    struct objection objection = {0};
    struct standing *standing = standing_of_definition(roster->config, id, saved->definition,
                                                       saved->narrowed_to, &objection);
    bool fits = standing && registry_check_seat(roster->supervisor, &roster->seating,
                                                &standing->spec, &objection);
    if (!fits) {
        standing_free(standing);
        standing =
            standing_suspended(id, saved->definition, saved->narrowed_to, objection.error.text);
        *error = objection.error;
    }
    json_decref(objection.diff);
    add(roster, standing, saved->expires_ms);
    return fits;
}

bool roster_add_saved(struct roster *roster, struct error *error)
{
    const char *state_dir = roster->config->state_dir;
    struct buffer ids = {0};
    bool ok = saved_list(state_dir, &ids, error);
    for (struct slice rest = buffer_view(&ids); ok && rest.len;) {
        const char *id = slice_split(&rest, '\0').data;
        struct saved saved = {0};
        if (map_get(&roster->entries, slice_of(id)))
            continue;
        if (!saved_read(state_dir, id, &saved, error))
            report(LEFT_OUT, id, error->text);
        else if (saved.definition && !add_definition(roster, id, &saved, error))
            report(SUSPENDED, id, error->text);
        json_decref(saved.json);
    }
    buffer_free(&ids);
    return ok;
}

/* Those that have a seat go first, so that none loses it to one that was suspended. */
bool roster_add_live(struct roster *roster, struct error *error)
{
    for (int wants_suspended = 0; wants_suspended <= 1; wants_suspended++) {
        map_each(at, &roster->supervisor->registry.by_id) {
            const struct sandbox *sandbox = at->value;
            const struct standing *standing = sandbox->standing;
            struct saved saved = {NULL, standing->definition, standing->narrowed_to,
                                  sandbox->expires_ms};
            if (saved.definition && !sandbox->assignment &&
                standing_is_suspended(standing) == wants_suspended &&
                !add_definition(roster, standing->spec.id, &saved, error) && !wants_suspended)
                return FAIL_CONTEXT(error,
                                    "sandbox %s, which the API made, would no longer fit; change "
                                    "or remove it first",
                                    standing->spec.id);
        }
    }
    return true;
}

static bool is_needed(const struct roster *roster, const struct secret_spec *secret)
{
    const struct config *config = roster->config;
    const struct supervisor *supervisor = roster->supervisor;
    struct slice name = slice_of(secret->name);
    const struct keyring_entry *now = map_get(&supervisor->briefing.secrets, name)
                                          ? keyring_find(&supervisor->keyring, name)
                                          : NULL;
    if (secret == config->upstream.proxy.secret || (now && entry_state(now) == SECRET_READY))
        return true;
    for (size_t i = 0; i < config->sandbox_count; i++)
        if (config->sandboxes[i].port &&
            policy_uses_secret(config->sandboxes[i].policy, secret->name))
            return true;
    return false;
}

const struct secret_spec *roster_missing_secret(const struct roster *roster, struct error *error)
{
    const struct config *config = roster->config;
    for (size_t i = 0; i < config->secret_count; i++) {
        if (is_needed(roster, &config->secrets[i]) &&
            !keyring_can_read(&roster->supervisor->keyring, &config->secrets[i], error)) {
            error_add_context(error, "%s:%u", config->path, config->secrets[i].line);
            return &config->secrets[i];
        }
    }
    return NULL;
}

static void diff_standings(const struct roster *roster, struct diff *diff, const char *subject,
                           const struct sandbox *before, const struct standing *new)
{
    const struct standing *old = before ? before->standing : NULL;
    if (old && (old->narrowed_to || old->problem) &&
        !slice_equal(old->policy->name, new->policy->name))
        diff_policies(diff, subject, (struct stance){roster->supervisor->config, old->policy},
                      (struct stance){roster->config, new->policy});
}

void roster_diff(const struct roster *roster, struct diff *diff)
{
    const struct registry *registry = &roster->supervisor->registry;
    map_each(at, &roster->entries) {
        struct arena arena = {0};
        const struct entry *entry = at->value;
        const struct sandbox_spec *spec = &entry->standing->spec;
        diff_standings(roster, diff, arena_printf(&arena, "sandbox %s", spec->id), entry->sandbox,
                       entry->standing);
        if (entry->sandbox && standing_is_suspended(entry->sandbox->standing))
            diff_inbound(diff, arena_printf(&arena, "sandbox %s", spec->id), (struct openings){0},
                         spec->inbound);

        for (const struct sandbox_spec **old =
                 seating_displaced_by(&registry->seating, spec, &arena);
             *old; old++)
            diff_standings(roster, diff, sandbox_place(spec).text,
                           registry_find(registry, slice_of((*old)->id)), entry->standing);
        arena_free(&arena);
    }
}

/* A sandbox of the API's that passes nothing now must not stand in the way of the others. */
static bool prepare(struct roster *roster, struct entry *entry, struct error *error)
{
    struct standing *standing = entry->standing;
    const char *id = standing->spec.id;
    bool may_fail = standing->definition &&
                    (!entry->sandbox || standing_is_suspended(entry->sandbox->standing));
    if (!entry->sandbox && !(entry->sandbox = sandbox_open(roster->config, id, error))) {
        if (may_fail)
            report(LEFT_OUT, id, error->text);
        return may_fail;
    }

    struct objection objection = {0};
    if (sandbox_reserve_addresses(entry->sandbox, roster->config, standing, &objection))
        return true;
    *error = objection.error;
    if (may_fail) {
        report(SUSPENDED, id, error->text);
        entry->standing =
            standing_suspended(id, standing->definition, standing->narrowed_to, error->text);
        standing_free(standing);
    }
    return may_fail;
}

bool roster_prepare(struct roster *roster, struct error *error)
{
    seating_free(&roster->seating);
    size_t count = roster->supervisor->registry.by_slot.count;
    map_each(at, &roster->entries) {
        struct entry *entry = at->value;
        if (!entry->sandbox && ++count > SANDBOXES_MAX)
            return FAIL(error, "a gateway has at most %d sandboxes", SANDBOXES_MAX);
        if (!prepare(roster, entry, error))
            return false;
    }
    return true;
}

void roster_install(struct roster *roster)
{
    struct registry *registry = &roster->supervisor->registry;
    map_each(at, &registry->by_slot) {
        struct sandbox *sandbox = at->value;
        if (!sandbox->assignment &&
            !map_get(&roster->entries, slice_of(sandbox->standing->spec.id)))
            registry_remove(registry, sandbox);
    }
    map_each(at, &roster->entries) {
        struct entry *entry = at->value;
        if (!entry->sandbox)
            continue;
        entry->sandbox->expires_ms = entry->expires_ms;
        registry_install(registry, entry->sandbox, entry->standing);
        *entry = (struct entry){0};
    }
}

static void release(void *value)
{
    struct entry *entry = value;
    if (entry->sandbox && !entry->sandbox->mark)
        sandbox_free(entry->sandbox);
    standing_free(entry->standing);
    free(entry);
}

void roster_free(struct roster *roster)
{
    seating_free(&roster->seating);
    map_free(&roster->entries, release);
}
