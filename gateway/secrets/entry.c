/* One secret: when its feeds' values become its material, and what state that leaves it in. */
#include <stdlib.h>

#include "base/alloc.h"
#include "secrets/parts.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared
#define each_feed(name, entry)                                                                     \
    for (struct feed *name = (entry)->feeds; name < (entry)->feeds + PART_COUNT; name++)           \
        if (name->source)
// NOLINTEND(bugprone-macro-parentheses)

static void announce(struct keyring_entry *entry)
{
    struct keyring *keyring = entry->keyring;
    tokens_drop_all(entry);
    entry->serial = ++keyring->last_serial;
    keyring->events->on_change(keyring->owner);
    keyring_wake(keyring); /* feeds may be waiting for it, as Vault's login */
}

void entry_follow(struct keyring_entry *entry, const struct secret_spec *spec)
{
    bool has_new_grant = entry->spec && !slice_equal(entry->spec->grant.text, spec->grant.text);
    entry->spec = spec;
    for (size_t i = 0; i < PART_COUNT; i++) {
        entry->feeds[i].entry = entry;
        entry->feeds[i].source = spec->parts[i].kind ? &spec->parts[i] : NULL;
    }
    if (has_new_grant)
        announce(entry);
}

struct keyring_entry *entry_new(struct keyring *keyring, const struct secret_spec *spec)
{
    struct keyring_entry *entry = NEW(struct keyring_entry);
    entry->keyring = keyring;
    entry->state = SECRET_PENDING;
    entry->serial = ++keyring->last_serial;
    entry->is_stale = true;
    entry_follow(entry, spec);
    return entry;
}

void entry_free(struct keyring_entry *entry)
{
    if (!entry)
        return;
    tokens_drop_all(entry);
    for (size_t i = 0; i < PART_COUNT; i++) {
        feed_close(&entry->feeds[i]);
        guarded_wipe(&entry->material[i]);
    }
    free(entry);
}

struct material entry_material(const struct keyring_entry *entry)
{
    struct material material;
    for (size_t i = 0; i < PART_COUNT; i++)
        material.parts[i] = guarded_view(&entry->material[i]);
    return material;
}

static struct rotation *find_rotation(const struct keyring_entry *entry)
{
    struct keyring *keyring = entry->keyring;
    struct slice first = guarded_view(&entry->material[PART_REFRESH_TOKEN]);
    if (entry->spec->kind != SECRET_OAUTH2 || !first.len)
        return NULL;
    return rotations_find(&keyring->rotations, keyring->config->state_dir, entry->spec, first);
}

static struct feed *main_feed(struct keyring_entry *entry)
{
    each_feed(feed, entry)
        return feed;
    return NULL;
}

static void withdraw(struct keyring_entry *entry)
{
    struct keyring *keyring = entry->keyring;
    const struct feed *feed = main_feed(entry);
    struct guarded *value = &entry->material[feed ? feed - entry->feeds : PART_MAIN];
    if (entry->rotation && revocations_have_value(&keyring->revocations, &entry->digest))
        rotation_forget(entry->rotation);
    guarded_wipe(value);
    entry->is_revoked = true;
    entry->is_valid = false;
}

void entry_apply_revocations(struct keyring_entry *entry)
{
    if (revocations_have_value(&entry->keyring->revocations, &entry->digest))
        withdraw(entry);
    entry_settle(entry);
}

/* Values that do not fit together, as while a certificate and its key are being replaced, leave the
 * old ones in use. */
static bool adopt(struct keyring_entry *entry)
{
    struct feed *first = main_feed(entry);
    struct digest digest = first ? first->digest : digest_of(entry->spec->identity);
    entry->is_stale = false;
    if (revocations_have_value(&entry->keyring->revocations, &digest)) {
        withdraw(entry);
        if (first)
            guarded_wipe(&first->fresh);
        return false;
    }

    time_t expires = 0;
    struct material candidate = entry_material(entry);
    each_feed(feed, entry)
        if (feed->fresh.len)
            candidate.parts[feed - entry->feeds] = guarded_view(&feed->fresh);
    if (!material_check(entry->spec, &candidate, &expires, &entry->problem)) {
        if (entry->keyring->is_running)
            report("secret %s: %s", entry->spec->name, entry->problem.text);
        return false;
    }

    each_feed(feed, entry) {
        if (feed->fresh.len)
            guarded_move(&entry->material[feed - entry->feeds], &feed->fresh);
        feed->expires = expires;
    }
    entry->digest = digest;
    entry->rotation = find_rotation(entry);
    entry->expires = expires;
    entry->is_valid = true;
    entry->is_revoked = false;
    return true;
}

/* Parts change together, so news from one is a reason to ask the others that are slow to tell. */
static void take_news(struct keyring_entry *entry)
{
    bool has_news = false;
    each_feed(feed, entry)
        has_news |= feed->has_news;
    each_feed(feed, entry) {
        if (has_news && !feed->has_news && !entry->is_stale && source_is_slow(feed->source)) {
            feed_read(feed, false);
            keyring_wake(entry->keyring);
        }
        feed->has_news = false;
    }
    entry->is_stale |= has_news;
}

static void tell_of_change(struct keyring_entry *entry, enum secret_state state, bool had_value)
{
    struct keyring *keyring = entry->keyring;
    const char *name = entry->spec->name;
    if (state == SECRET_READY && had_value) {
        report("the secret %s has a new value%s", name,
               entry->state == SECRET_READY ? "" : ", and is in use again");
        keyring->events->on_action(keyring->owner, "secret_rotate", name, false);
    } else if (state == SECRET_UNAVAILABLE && entry->state == SECRET_READY) {
        report("the secret %s is out of use: %s", name, entry->problem.text);
        keyring->events->on_action(keyring->owner, "secret_lost", name, true);
    }
}

void entry_settle(struct keyring_entry *entry)
{
    bool is_whole = true;
    bool is_busy = false;
    bool has_failed = false;
    take_news(entry);
    each_feed(feed, entry) {
        is_busy |= feed_is_busy(feed);
        if (feed->has_value)
            continue;
        guarded_wipe(&entry->material[feed - entry->feeds]);
        is_whole = entry->is_valid = false;
        has_failed |= feed->failures > 0;
        if (feed->failures)
            entry->problem = feed->problem;
    }

    bool had_value = entry_is_known(entry) || entry->is_revoked;
    bool is_new = is_whole && entry->is_stale && !(is_busy && entry->is_valid) && adopt(entry);
    bool has_expired = entry->is_valid && entry->expires && time(NULL) >= entry->expires;
    if (has_expired)
        error_set(&entry->problem, "its keys have expired");

    enum secret_state state = entry->is_revoked                 ? SECRET_REVOKED
                              : entry->is_valid && !has_expired ? SECRET_READY
                              : !is_whole && !has_failed        ? SECRET_PENDING
                                                                : SECRET_UNAVAILABLE;
    if (state == entry->state && !is_new)
        return;
    if (entry->keyring->is_running)
        tell_of_change(entry, state, had_value);
    entry->state = state;
    announce(entry);
}

void entry_read(struct keyring_entry *entry, bool reads_pipes)
{
    each_feed(feed, entry)
        feed_read(feed, reads_pipes);
    entry_settle(entry);
}

bool entry_is_known(const struct keyring_entry *entry)
{
    return entry->digest.text[0] != '\0';
}

enum secret_state entry_state(const struct keyring_entry *entry)
{
    return entry->state;
}

uint64_t entry_serial(const struct keyring_entry *entry)
{
    return entry->serial;
}

bool entry_is_unavailable(const struct keyring_entry *entry)
{
    return entry->state == SECRET_UNAVAILABLE || entry->has_mint_failed;
}

void entry_write_value(const struct keyring_entry *entry, struct buffer *out)
{
    struct material material = entry_material(entry);
    if (entry->state != SECRET_READY)
        return;
    if (entry->spec->kind == SECRET_PLAIN) {
        buffer_add(out, material.parts[PART_MAIN]);
    } else if (entry->spec->kind == SECRET_CERTIFICATE) {
        buffer_add_blob(out, material.parts[PART_CERTIFICATE], 2);
        buffer_add_blob(out, material.parts[PART_MAIN], 2);
    }
}
