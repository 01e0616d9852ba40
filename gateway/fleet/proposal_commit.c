/* Writing a proposal. Every transaction tests and rewrites the stamps of what it touches, so of two
 * that were judged against the same state, only one is carried out. */
#include <time.h>

#include "fleet/proposal.h"

struct batch {
    struct proposal *proposal;
    struct txn txn;
    struct site *sites[TXN_STEPS_ENOUGH + 2];
    size_t site_count;
    bool has_policies;

    int64_t first_revision;
    enum commit_outcome outcome;
    struct error *error;
};

static const char *key_of(struct batch *batch, const char *folder, const char *gateway,
                          const char *name)
{
    return entry_key(&batch->txn.arena, batch->proposal->session->prefix, folder, gateway, name);
}

static void flush(struct batch *batch)
{
    struct proposal *proposal = batch->proposal;
    struct txn *txn = &batch->txn;
    if (!txn->operation_count)
        return;
    const char *stamp = arena_printf(&txn->arena, "%s" POLICIES_CHANGED, proposal->session->prefix);
    txn_expect(txn, stamp, proposal->policies_stamp);
    if (batch->has_policies)
        entry_put(txn, stamp, json_object(), 0);

    const struct etcd_answer *answer = session_transact(proposal->session, txn, batch->error);
    if (!answer || !answer->has_succeeded) {
        batch->outcome = answer ? COMMIT_CONFLICT : COMMIT_FAILED;
        return;
    }
    proposal->revision = answer->revision;
    if (!batch->first_revision)
        batch->first_revision = answer->revision;
    if (batch->has_policies)
        proposal->policies_stamp = answer->revision;
    for (size_t i = 0; i < batch->site_count; i++) {
        batch->sites[i]->stamp = answer->revision;
        batch->sites[i]->is_in_batch = false;
    }
    batch->site_count = 0;
    batch->has_policies = false;
}

/* False once there is no use in going on. */
static bool make_room(struct batch *batch)
{
    if (batch->outcome == COMMIT_DONE && txn_is_full(&batch->txn))
        flush(batch);
    return batch->outcome == COMMIT_DONE;
}

static void write_policy(struct batch *batch, struct slice name, enum policy_change wanted)
{
    if (proposal_policy_change(batch->proposal, name) != wanted || !make_room(batch))
        return;
    const char *key =
        key_of(batch, FOLDER_POLICIES, NULL, arena_copy(&batch->txn.arena, name).data);
    const struct policy *policy = config_find_policy(&batch->proposal->new.config, name);
    if (policy)
        entry_put(&batch->txn, key,
                  json_pack("{s:s%}", "text", policy->text.data, policy->text.len), 0);
    else
        txn_delete(&batch->txn, key);
    batch->has_policies = true;
}

static void touch_site(struct batch *batch, const char *gateway)
{
    struct site *site = map_get(&batch->proposal->sites, slice_of(gateway));
    if (site->is_in_batch)
        return;
    site->is_in_batch = true;
    batch->sites[batch->site_count++] = site;
    const char *key = key_of(batch, FOLDER_CHANGES, NULL, gateway);
    txn_expect(&batch->txn, key, site->stamp);
    entry_put(&batch->txn, key, json_pack("{s:I}", "sandboxes", (json_int_t)site->count), 0);
}

static bool make_ca(struct batch *batch, struct member *member)
{
    struct proposal *proposal = batch->proposal;
    struct ca *ca = ca_create(member->id, time(NULL), batch->error);
    if (ca)
        member->after.sealed_ca =
            fleet_keys_seal(&proposal->session->keys, ca, member->id, &proposal->arena);
    else
        batch->outcome = COMMIT_FAILED;
    ca_free(ca);
    return member->after.sealed_ca != NULL;
}

/* Its gateway may be narrowing it at this moment, and that must not be left behind. */
static void leave_place(struct batch *batch, const struct member *member, bool stays)
{
    const char *gateway = member->before.gateway;
    const char *narrowed = key_of(batch, FOLDER_NARROWED, gateway, member->id);
    touch_site(batch, gateway);
    txn_expect(&batch->txn, narrowed, member->narrowed_revision);
    if (stays)
        return;
    txn_delete(&batch->txn, key_of(batch, FOLDER_ASSIGNED, gateway, member->id));
    txn_delete(&batch->txn, narrowed);
}

static void take_place(struct batch *batch, const struct member *member)
{
    const struct placement *place = &member->after;
    const char *narrowed = key_of(batch, FOLDER_NARROWED, place->gateway, member->id);
    touch_site(batch, place->gateway);
    entry_put(&batch->txn, key_of(batch, FOLDER_ASSIGNED, place->gateway, member->id),
              json_pack("{s:O, s:s}", "definition", place->definition, "ca", place->sealed_ca), 0);
    if (place->narrowed_to)
        entry_put(&batch->txn, narrowed, json_pack("{s:s}", "to", place->narrowed_to), 0);
    else
        txn_delete(&batch->txn, narrowed);
}

static json_t *make_index_entry(const struct member *member)
{
    const char *to = member->after.gateway;
    json_t *left = json_array();
    for (size_t i = 0; i <= json_array_size(member->left) && json_array_size(left) < LEFT_MAX;
         i++) {
        const char *name =
            i ? json_string_value(json_array_get(member->left, i - 1)) : member->before.gateway;
        if (name && strcmp(name, to) != 0)
            json_array_append_new(left, json_string(name));
    }
    return json_pack("{s:s, s:o}", "gateway", to, "left", left);
}

static void write_member(struct batch *batch, struct member *member)
{
    const char *from = member->before.gateway;
    const char *to = member->after.gateway;
    if (!member_is_changed(member) || !make_room(batch) ||
        (to && !member->after.sealed_ca && !make_ca(batch, member)))
        return;

    const char *index = key_of(batch, FOLDER_INDEX, NULL, member->id);
    if (from)
        leave_place(batch, member, to && !strcmp(from, to));
    else
        txn_expect(&batch->txn, index, member->index_revision);
    if (to) {
        take_place(batch, member);
        entry_put(&batch->txn, index, make_index_entry(member), 0);
    } else {
        txn_delete(&batch->txn, index);
    }
}

enum commit_outcome proposal_commit(struct proposal *proposal, int64_t *first_revision,
                                    struct error *error)
{
    struct batch batch = {proposal, .first_revision = *first_revision, .error = error};
    map_each(at, &proposal->policy_sources)
        write_policy(&batch, shelf_name(at), POLICY_WRITTEN);
    for (int wants_placed = 0; wants_placed <= 1; wants_placed++)
        for (struct member **at = proposal->sorted; *at; at++)
            if (((*at)->after.gateway != NULL) == wants_placed)
                write_member(&batch, *at);
    map_each(at, &proposal->stored.items)
        write_policy(&batch, shelf_name(at), POLICY_REMOVED);

    if (batch.outcome == COMMIT_DONE)
        flush(&batch);
    txn_free(&batch.txn);
    *first_revision = batch.first_revision;
    return batch.outcome;
}
