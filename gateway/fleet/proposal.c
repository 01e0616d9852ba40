/* Reading what a proposal is about, and editing it. */
#include "fleet/proposal.h"

#include "rules/json.h"

bool proposal_open(struct proposal *proposal, struct session *session, struct error *error)
{
    *proposal = (struct proposal){session, .kept = json_array()};
    catalog_init(&proposal->old, NULL);
    catalog_init(&proposal->new, NULL);

    struct txn txn = {0};
    const char *prefix = entry_key(&proposal->arena, session->prefix, FOLDER_POLICIES, NULL, "");
    txn_get(&txn, arena_printf(&proposal->arena, "%s" POLICIES_CHANGED, session->prefix));
    txn_get_all(&txn, prefix, 0);
    const struct etcd_answer *answer = session_read(session, &txn, error);
    if (!answer)
        return false;

    proposal->revision = answer->revision;
    proposal->policies_stamp = found_revision(answer->found[0]);
    shelf_update(&proposal->stored, prefix, answer->found[1]);
    entries_fill_catalog(&proposal->stored, &proposal->old);
    entries_fill_catalog(&proposal->stored, &proposal->new);
    catalog_settle(&proposal->old);
    return true;
}

static void release_member(void *value)
{
    struct member *member = value;
    standing_free(member->was);
    standing_free(member->will_be);
}

static void release_site(void *value)
{
    struct site *site = value;
    shelf_free(&site->assigned);
    shelf_free(&site->narrowed);
    seating_free(&site->seating);
}

void proposal_free(struct proposal *proposal)
{
    map_free(&proposal->members, release_member);
    map_free(&proposal->sites, release_site);
    map_free(&proposal->policy_sources, NULL);
    catalog_free(&proposal->old);
    catalog_free(&proposal->new);
    shelf_free(&proposal->stored);
    json_decref(proposal->kept);
    arena_free(&proposal->arena);
}

struct member *proposal_find(const struct proposal *proposal, const char *id)
{
    return map_get(&proposal->members, slice_of(id));
}

static struct member *find_or_add(struct proposal *proposal, struct slice id)
{
    struct member *member = map_get(&proposal->members, id);
    if (!member) {
        map_put(&proposal->members, id, member = ARENA_NEW(&proposal->arena, struct member, 1));
        member->id = arena_copy(&proposal->arena, id).data;
    }
    return member;
}

static void add_member(struct proposal *proposal, const struct site *site, struct slice id,
                       const struct item *item)
{
    struct member *member = sandbox_id_is_valid(id) ? find_or_add(proposal, id) : NULL;
    if (!member || member->before.gateway) {
        report("warning: etcd has a stray key under %s%s/%s/; etcdctl can delete it",
               proposal->session->prefix, FOLDER_ASSIGNED, site->name);
        return;
    }
    struct error error;
    const struct item *narrowed = shelf_get(&site->narrowed, id);
    if (!entries_read_placement(&member->before, item, narrowed, &error))
        member->problem = arena_copy(&proposal->arena, slice_of(error.text)).data;
    member->before.gateway = site->name;
    member->narrowed_revision = item_revision(narrowed);
    member->after = member->before;
}

bool proposal_read_site(struct proposal *proposal, const char *gateway, struct error *error)
{
    if (map_get(&proposal->sites, slice_of(gateway)))
        return true;
    struct arena *arena = &proposal->arena;
    struct site *site = ARENA_NEW(arena, struct site, 1);
    site->name = arena_copy(arena, slice_of(gateway)).data;

    struct txn txn = {0};
    const char *prefix = proposal->session->prefix;
    const char *assigned = entry_key(arena, prefix, FOLDER_ASSIGNED, site->name, "");
    const char *narrowed = entry_key(arena, prefix, FOLDER_NARROWED, site->name, "");
    txn_get(&txn, entry_key(arena, prefix, FOLDER_CHANGES, NULL, site->name));
    txn_get_all(&txn, assigned, 0);
    txn_get_all(&txn, narrowed, 0);
    const struct etcd_answer *answer = session_read(proposal->session, &txn, error);
    if (!answer)
        return false;

    proposal->revision = answer->revision;
    site->stamp = found_revision(answer->found[0]);
    shelf_update(&site->assigned, assigned, answer->found[1]);
    shelf_update(&site->narrowed, narrowed, answer->found[2]);
    map_put(&proposal->sites, slice_of(site->name), site);
    map_each(at, &site->assigned.items)
        add_member(proposal, site, shelf_name(at), at->value);
    return true;
}

/* What is no gateway's name is passed over. */
static bool read_named_site(struct proposal *proposal, struct slice name, struct error *error)
{
    return !sandbox_id_is_valid(name) ||
           proposal_read_site(proposal, arena_copy(&proposal->arena, name).data, error);
}

static bool follow_index(struct proposal *proposal, const struct shelf *index, struct error *error)
{
    bool ok = true;
    map_each(at, &index->items) {
        const json_t *json = ((const struct item *)at->value)->json;
        json_t *left = json_object_get(json, "left");
        find_or_add(proposal, shelf_name(at))->left = proposal_keep(proposal, json_incref(left));
        ok = ok && read_named_site(proposal, json_text(json, "gateway"), error);
        for (size_t i = 0; i < size_min(json_array_size(left), LEFT_MAX); i++)
            ok = ok && read_named_site(proposal,
                                       slice_of(json_string_value(json_array_get(left, i))), error);
    }
    return ok;
}

bool proposal_read_sandboxes(struct proposal *proposal, const char *const *ids, size_t count,
                             struct error *error)
{
    const char *prefix =
        entry_key(&proposal->arena, proposal->session->prefix, FOLDER_INDEX, NULL, "");
    struct shelf index = {0};
    bool ok = true;
    for (size_t done = 0; ok && done < count;) {
        struct txn txn = {0};
        size_t first = done;
        while (done < count && !txn_is_full(&txn))
            txn_get(&txn, arena_printf(&txn.arena, "%s%s", prefix, ids[done++]));
        const struct etcd_answer *answer = session_read(proposal->session, &txn, error);
        ok = answer != NULL;
        for (size_t i = first; ok && i < done; i++) {
            find_or_add(proposal, slice_of(ids[i]))->index_revision =
                found_revision(answer->found[i - first]);
            shelf_update(&index, prefix, answer->found[i - first]);
        }
    }
    ok = ok && follow_index(proposal, &index, error);
    shelf_free(&index);
    return ok;
}

static bool read_folder(struct proposal *proposal, const char *folder, struct shelf *shelf,
                        struct error *error)
{
    const char *prefix = entry_key(&proposal->arena, proposal->session->prefix, folder, NULL, "");
    struct txn txn = {0};
    txn_get_all(&txn, prefix, 0);
    const struct etcd_answer *answer = session_read(proposal->session, &txn, error);
    if (answer)
        shelf_update(shelf, prefix, answer->found[0]);
    return answer != NULL;
}

bool proposal_read_all(struct proposal *proposal, struct error *error)
{
    struct shelf stamps = {0};
    bool ok = read_folder(proposal, FOLDER_CHANGES, &stamps, error);
    map_each(at, &stamps.items)
        ok = ok && read_named_site(proposal, shelf_name(at), error);
    shelf_free(&stamps);
    return ok;
}

/* Whether `target` is edited, or some policy that is could not be compared with it before. */
static bool may_reopen(const struct proposal *proposal, struct slice target)
{
    const struct config *config = &proposal->old.config;
    struct stance narrowed = {config, config_find_policy(config, target)};
    map_each(at, &proposal->policy_sources) {
        struct stance edited = {config, config_find_policy(config, shelf_name(at))};
        if (proposal_policy_change(proposal, shelf_name(at)) == POLICY_WRITTEN &&
            (slice_equal(shelf_name(at), target) ||
             (narrowed.policy && edited.policy && diff_is_wider(edited, narrowed) &&
              diff_is_wider(narrowed, edited))))
            return true;
    }
    return false;
}

bool proposal_read_closed(struct proposal *proposal, struct error *error)
{
    struct shelf narrowings = {0};
    struct map verdicts = {0}; /* by target */
    bool ok = !proposal->policy_sources.count ||
              read_folder(proposal, FOLDER_NARROWED, &narrowings, error);
    map_each(at, &narrowings.items) {
        struct slice target = json_text(((const struct item *)at->value)->json, "to");
        bool *must_read = map_get(&verdicts, target);
        if (!must_read) {
            map_put(&verdicts, target, must_read = ARENA_NEW(&proposal->arena, bool, 1));
            *must_read = may_reopen(proposal, target);
        }
        struct slice key = shelf_name(at);
        ok = ok && (!*must_read || read_named_site(proposal, slice_split(&key, '/'), error));
    }
    map_free(&verdicts, NULL);
    shelf_free(&narrowings);
    return ok;
}

json_t *proposal_keep(struct proposal *proposal, json_t *json)
{
    json_array_append_new(proposal->kept, json);
    return json;
}

void proposal_put_policy(struct proposal *proposal, const struct policy *policy, const char *path)
{
    catalog_add(&proposal->new, policy);
    map_put(&proposal->policy_sources, policy->name, (char *)path);
}

void proposal_prune(struct proposal *proposal)
{
    map_each(at, &proposal->stored.items)
        if (!map_get(&proposal->policy_sources, shelf_name(at)))
            catalog_remove(&proposal->new, shelf_name(at));
    map_each(at, &proposal->members) {
        struct member *member = at->value;
        if (!member->source) {
            member->after = (struct placement){0};
            member->source = "--prune";
        }
    }
}

static bool is_same(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

bool member_is_changed(const struct member *member)
{
    const struct placement *before = &member->before;
    const struct placement *after = &member->after;
    if (!member->source || (!before->gateway && !after->gateway))
        return false;
    return member->problem || !is_same(before->gateway, after->gateway) ||
           !json_equal(before->definition, after->definition) ||
           !is_same(before->sealed_ca, after->sealed_ca) ||
           !is_same(before->narrowed_to, after->narrowed_to);
}

enum policy_change proposal_policy_change(const struct proposal *proposal, struct slice name)
{
    const struct item *item = shelf_get(&proposal->stored, name);
    const struct policy *policy = config_find_policy(&proposal->new.config, name);
    if (!policy)
        return map_get(&proposal->new.refusals, name) ? POLICY_KEPT : POLICY_REMOVED;
    return item && item->policy && slice_equal(item->policy->text, policy->text) ? POLICY_KEPT
                                                                                 : POLICY_WRITTEN;
}
