#include "fleet/mirror.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"

enum {
    TICK_MS = 100,
    BEAT_MAX_MS = 10000,
    BEATS_IN_GRACE = 8,
    RETRY_MS = 1000,
    RELAY_MARGIN_MS = 4000, /* for the supervisor to close them, before the relay stops by itself */
    LEASE_MARGIN_S = 6
};

static uint64_t current_until(const struct mirror *mirror)
{
    uint64_t since = mirror->read_at < mirror->renewed_at ? mirror->read_at : mirror->renewed_at;
    return since ? since + mirror->grace_ms : 0;
}

uint64_t mirror_last_moment(const struct mirror *mirror)
{
    return current_until(mirror) + RELAY_MARGIN_MS;
}

/* Whether that changed anything. */
static bool review_currency(struct mirror *mirror)
{
    bool was_current = mirror->is_current;
    mirror->is_current = uptime_ms() < current_until(mirror);
    return mirror->is_current != was_current;
}

static void step(struct mirror *mirror);

static void note_current(struct mirror *mirror)
{
    if (*mirror->trouble.text)
        report("following etcd at %s", etcd_member(&mirror->etcd));
    mirror->trouble = (struct error){0};
    mirror->failures = 0;
    mirror->read_at = mirror->asked_at;
    review_currency(mirror);
    mirror->on_change(mirror->owner);
}

static void on_revoked(void *owner, const struct etcd_answer *answer)
{
    (void)answer;
    struct mirror *mirror = owner;
    mirror->must_grant = true;
    if (mirror->is_leaving && !mirror->must_revoke)
        etcd_close(&mirror->etcd);
    step(mirror);
}

/* A grant fails if an earlier one went through after all. */
static void on_granted(void *owner, const struct etcd_answer *answer)
{
    struct mirror *mirror = owner;
    mirror->must_renew = !answer->has_succeeded;
    if (answer->has_succeeded)
        mirror->renewed_at = mirror->asked_at;
    step(mirror);
}

static void on_renewed(void *owner, const struct etcd_answer *answer)
{
    struct mirror *mirror = owner;
    if (answer->has_succeeded)
        mirror->renewed_at = mirror->asked_at;
    else
        mirror->must_grant = mirror->must_report = mirror->must_read = true;
    step(mirror);
}

static void on_reported(void *owner, const struct etcd_answer *answer)
{
    (void)answer;
    step(owner);
}

static void on_written(void *owner, const struct etcd_answer *answer)
{
    (void)answer;
    struct mirror *mirror = owner;
    struct node *first = list_is_empty(&mirror->writes) ? NULL : mirror->writes.ring.next;
    if (first && CONTAINER_OF(first, struct narrowing_write, node)->is_sent)
        node_remove(first);
    mirror->must_read = true;
    step(mirror);
}

static void on_probed(void *owner, const struct etcd_answer *answer)
{
    struct mirror *mirror = owner;
    for (size_t i = 0; i < COUNT_OF(mirror->stamps); i++)
        mirror->must_read |=
            !answer->has_succeeded || found_revision(answer->found[i]) != mirror->stamps[i];
    if (answer->has_succeeded && !answer->found[COUNT_OF(mirror->stamps)].count)
        mirror->must_report = mirror->must_read = true;
    if (!mirror->must_read)
        note_current(mirror);
    step(mirror);
}

static bool take_snapshot(struct mirror *mirror, const struct etcd_answer *answer)
{
    const struct etcd_found *found = answer->found;
    for (size_t i = 0; i < COUNT_OF(mirror->stamps); i++)
        mirror->stamps[i] = found_revision(*found++);
    bool is_whole = true;
    for (size_t i = 0; i < SHELF_COUNT; i++) {
        shelf_update(&mirror->shelves[i], mirror->prefixes[i], *found++);
        is_whole &= shelf_trim(&mirror->shelves[i], mirror->prefixes[i], *found++);
    }
    return is_whole;
}

static void on_read(void *owner, const struct etcd_answer *answer)
{
    struct mirror *mirror = owner;
    if (answer->revision < mirror->revision)
        report("etcd has gone back from revision %" PRId64 " to %" PRId64 "; following it",
               mirror->revision, answer->revision);
    mirror->revision = answer->revision;
    if (answer->has_succeeded && take_snapshot(mirror, answer)) {
        note_current(mirror);
    } else { /* the shelves are of no one revision */
        mirror->read_at = 0;
        mirror->must_read = mirror->must_read_all = true;
        if (review_currency(mirror))
            mirror->on_change(mirror->owner);
    }
    step(mirror);
}

/* Clears the flag, and says whether it was set. */
static bool take(bool *flag)
{
    bool was_set = *flag;
    *flag = false;
    return was_set;
}

static void add_write(const struct mirror *mirror, struct narrowing_write *write, struct txn *txn)
{
    const char *key =
        arena_printf(&txn->arena, "%s%s", mirror->prefixes[SHELF_NARROWED], write->id);
    txn_expect(txn, arena_printf(&txn->arena, "%s%s", mirror->prefixes[SHELF_ASSIGNED], write->id),
               write->assigned_revision);
    txn_expect(txn, key, write->narrowed_revision);
    entry_put(txn, key, json_pack("{s:s}", "to", write->to), 0);
    write->is_sent = true;
}

/* Fills in the next transaction, if there is need of one. */
static etcd_callback *compose(struct mirror *mirror, struct txn *txn)
{
    if (take(&mirror->must_report)) {
        entry_put(txn, mirror->report_key, json_copy(mirror->report), mirror->lease);
        return on_reported;
    }
    if (!list_is_empty(&mirror->writes)) {
        add_write(mirror, CONTAINER_OF(mirror->writes.ring.next, struct narrowing_write, node),
                  txn);
        return on_written;
    }
    bool reads = take(&mirror->must_read);
    bool probes = take(&mirror->must_probe);
    for (size_t i = 0; i < COUNT_OF(mirror->stamp_keys); i++)
        txn_get(txn, mirror->stamp_keys[i]);
    if (!reads) {
        txn_get(txn, mirror->report_key);
        return probes ? on_probed : NULL;
    }

    int64_t since = take(&mirror->must_read_all) ? 0 : mirror->revision + 1;
    for (size_t i = 0; i < SHELF_COUNT; i++) {
        txn_get_all(txn, mirror->prefixes[i], since);
        txn_list(txn, mirror->prefixes[i]);
    }
    return on_read;
}

/* Makes the most urgent call. The order also puts the report before any read. */
static void step(struct mirror *mirror)
{
    struct etcd *etcd = &mirror->etcd;
    if (!etcd_is_ready(etcd))
        return;
    mirror->asked_at = uptime_ms();
    if (take(&mirror->must_revoke)) {
        etcd_revoke(etcd, mirror->lease, on_revoked);
    } else if (take(&mirror->must_grant)) {
        etcd_grant(etcd, mirror->lease, (int64_t)(mirror->grace_ms + 999) / 1000 + LEASE_MARGIN_S,
                   on_granted);
    } else if (take(&mirror->must_renew)) {
        etcd_renew(etcd, mirror->lease, on_renewed);
    } else {
        struct txn txn = {0};
        etcd_callback *callback = compose(mirror, &txn);
        if (callback)
            etcd_transact(etcd, &txn, callback);
        txn_free(&txn);
    }
}

static void on_connected(void *owner)
{
    /* A lease from before a restart may have been for another grace time. */
    struct mirror *mirror = owner;
    mirror->must_revoke = !mirror->renewed_at;
    mirror->must_renew = mirror->must_report = true;
    mirror->must_read = mirror->must_read_all = true;
    etcd_watch(&mirror->etcd, mirror->prefixes, SHELF_COUNT);
    step(mirror);
}

static void on_lost(void *owner, const struct error *error, bool may_pass)
{
    (void)may_pass;
    struct mirror *mirror = owner;
    size_t members = mirror->etcd.member_count;
    if (mirror->failures++ < members && !mirror->is_leaving)
        report("%s", error->text);
    mirror->trouble = *error;

    /* Once all have failed, a whole fleet must not come back in step. */
    uint16_t jitter = 0;
    random_fill(&jitter, sizeof jitter);
    mirror->connect_at =
        uptime_ms() + (mirror->failures % members ? 0 : RETRY_MS / 2 + jitter % (RETRY_MS / 2));
}

static void on_watched_change(void *owner)
{
    struct mirror *mirror = owner;
    mirror->must_read = true;
    step(mirror);
}

static void on_tick(struct deadline *deadline)
{
    struct mirror *mirror = CONTAINER_OF(deadline, struct mirror, tick);
    uint64_t now = uptime_ms();
    deadline_set(mirror->etcd.dialler.loop, deadline, TICK_MS, on_tick);
    if (review_currency(mirror))
        mirror->on_change(mirror->owner);

    if (mirror->connect_at && now >= mirror->connect_at) {
        mirror->connect_at = 0;
        etcd_connect(&mirror->etcd);
    }
    if (now >= mirror->beat_at) {
        mirror->beat_at = now + size_min(mirror->grace_ms / BEATS_IN_GRACE, BEAT_MAX_MS);
        mirror->must_renew = mirror->must_probe = true;
        step(mirror);
    }
}

/* A new report may take an old one's place only if the old one's gateway is surely gone. The state
 * folder's lock proves that for this very folder in this boot, and not for a copy or a clone. */
static bool load_lease(struct mirror *mirror, const struct config *config, struct error *error)
{
    uint64_t seed = 0;
    random_fill(&seed, sizeof seed);
    const char *path = arena_printf(&mirror->arena, "%s/fleet/lease", config->state_dir);
    const char *fresh = arena_printf(&mirror->arena, "%" PRIu64 "\n", seed >> 1 | 1);

    struct buffer text = {0};
    struct stat file = {0};
    bool ok = file_make_parents(path, error) &&
              file_create_once(path, slice_of(fresh), 0600, error) &&
              (stat(path, &file) == 0 || FAIL_ERRNO(error, "cannot read %s", path)) &&
              file_read(path, KIB, &text, error);
    struct slice rest = buffer_view(&text);
    ok = ok && ((slice_to_number(slice_split(&rest, '\n'), INT64_MAX, &seed) && seed) ||
                FAIL(error, "%s is damaged; remove it", path));

    buffer_clear(&text);
    ok = ok && file_read("/proc/sys/kernel/random/boot_id", KIB, &text, error);
    buffer_printf(&text, "%ju %ju %s%s", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino,
                  config->fleet.prefix, mirror->name);
    mirror->lease = (int64_t)((seed ^ map_hash(buffer_view(&text))) >> 1 | 1);
    buffer_free(&text);
    return ok;
}

static bool choose_name(struct mirror *mirror, const char *name, struct error *error)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    mirror->name = arena_copy(&mirror->arena, slice_of(name ? name : host)).data;
    return sandbox_id_is_valid(slice_of(mirror->name)) ||
           FAIL(error, "set fleet.name, since the host's name will not do: " GATEWAY_NAME_RULE);
}

static void make_keys(struct mirror *mirror, const char *prefix)
{
    struct arena *arena = &mirror->arena;
    const char *name = mirror->name;
    mirror->prefixes[SHELF_POLICIES] = entry_key(arena, prefix, FOLDER_POLICIES, NULL, "");
    mirror->prefixes[SHELF_ASSIGNED] = entry_key(arena, prefix, FOLDER_ASSIGNED, name, "");
    mirror->prefixes[SHELF_NARROWED] = entry_key(arena, prefix, FOLDER_NARROWED, name, "");
    mirror->stamp_keys[0] = arena_printf(arena, "%s" POLICIES_CHANGED, prefix);
    mirror->stamp_keys[1] = entry_key(arena, prefix, FOLDER_CHANGES, NULL, name);
    mirror->report_key = entry_key(arena, prefix, FOLDER_REPORTS, name,
                                   arena_printf(arena, "%016" PRIx64, (uint64_t)mirror->lease));
}

bool mirror_open(struct mirror *mirror, struct loop *loop, const struct config *config,
                 const struct endpoint *resolvers, size_t resolver_count, struct error *error)
{
    static const struct etcd_events events = {on_connected, on_lost, on_watched_change};
    const struct fleet_settings *settings = &config->fleet;
    list_init(&mirror->writes);
    if (!choose_name(mirror, settings->name, error) ||
        !fleet_keys_load(&mirror->keys, settings, error) || !load_lease(mirror, config, error))
        return false;

    make_keys(mirror, settings->prefix);
    mirror->grace_ms = settings->grace_ms;
    mirror->etcd = (struct etcd){&events, mirror};
    etcd_init(&mirror->etcd, loop, settings, resolvers, resolver_count);
    mirror->etcd.dialler.tls = mirror->keys.tls;
    return true;
}

void mirror_start(struct mirror *mirror)
{
    mirror->connect_at = 1;
    on_tick(&mirror->tick);
}

static void ignore(void *owner)
{
    (void)owner;
}

void mirror_leave(struct mirror *mirror)
{
    deadline_clear(&mirror->tick);
    mirror->on_change = ignore;
    mirror->is_leaving = mirror->must_revoke = true;
    if (etcd_is_connected(&mirror->etcd))
        step(mirror);
    else
        etcd_close(&mirror->etcd);
}

void mirror_free(struct mirror *mirror)
{
    for (size_t i = 0; i < SHELF_COUNT; i++)
        shelf_free(&mirror->shelves[i]);
    etcd_free(&mirror->etcd);
    fleet_keys_free(&mirror->keys);
    json_decref(mirror->report);
    arena_free(&mirror->arena);
}

void mirror_take_keys(struct mirror *mirror, struct fleet_keys *keys)
{
    struct fleet_keys earlier = mirror->keys;
    mirror->keys = *keys;
    mirror->etcd.dialler.tls = keys->tls;
    *keys = earlier;
}

void mirror_report(struct mirror *mirror, json_t *report)
{
    mirror->must_report |= !json_equal(report, mirror->report);
    json_decref(mirror->report);
    mirror->report = report;
    step(mirror);
}

void mirror_write(struct mirror *mirror, struct narrowing_write *write)
{
    write->is_sent = false;
    list_append(&mirror->writes, &write->node);
    step(mirror);
}
