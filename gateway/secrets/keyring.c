#include <stdlib.h>

#include "base/encode.h"
#include "secrets/parts.h"

enum {
    TICK_MS = 250,
    SHORT_VALUE_LEN = 8
};

struct keyring_entry *keyring_find(const struct keyring *keyring, struct slice name)
{
    return map_get(&keyring->entries, name);
}

static void update_proxy_login(struct keyring *keyring)
{
    const struct proxy *proxy = &keyring->config->upstream.proxy;
    const struct keyring_entry *entry =
        proxy->secret ? keyring_find(keyring, slice_of(proxy->secret->name)) : NULL;
    struct buffer login = SECRET_BUFFER;
    if (entry && entry->state == SECRET_READY)
        encode_basic_login(&login, proxy->user, guarded_view(&entry->material[PART_MAIN]));
    if (!slice_equal(buffer_view(&login), keyring_proxy_login(keyring)))
        fetcher_set_proxy_login(&keyring->fetcher, buffer_view(&login));
    buffer_free(&login);
}

struct slice keyring_proxy_login(const struct keyring *keyring)
{
    return keyring->fetcher.dialler.proxy_login;
}

void keyring_add_vault_fields(const struct keyring *keyring, struct fields *fields,
                              struct arena *arena)
{
    struct slice name = keyring->config->vault.login->user;
    fields_add(fields, arena, (struct field){S("X-Vault-Request"), S("true")}); /* for its proxy */
    if (name.len)
        fields_add(fields, arena, (struct field){S("X-Vault-Namespace"), name});
}

static void look_at_all(struct keyring *keyring, bool is_tick)
{
    map_each(item, &keyring->entries) {
        struct keyring_entry *entry = item->value;
        for (size_t i = 0; i < PART_COUNT; i++)
            if (entry->feeds[i].source)
                feed_poll(&entry->feeds[i], is_tick);
        entry_settle(entry);
        tokens_poll(entry);
    }
    update_proxy_login(keyring);
}

static void on_step(struct task *task)
{
    look_at_all(CONTAINER_OF(task, struct keyring, step), false);
}

void keyring_wake(struct keyring *keyring)
{
    if (keyring->is_running)
        task_defer(keyring->loop, &keyring->step, on_step);
}

static void on_tick(struct deadline *deadline)
{
    struct keyring *keyring = CONTAINER_OF(deadline, struct keyring, tick);
    look_at_all(keyring, true);
    rotations_flush(&keyring->rotations);
    if (keyring->entries.count)
        deadline_set(keyring->loop, deadline, TICK_MS, on_tick);
}

void keyring_start(struct keyring *keyring)
{
    keyring->is_running = true;
    keyring_wake(keyring);
    deadline_set(keyring->loop, &keyring->tick, TICK_MS, on_tick);
}

static void release(void *value)
{
    entry_free(value);
}

/* Deleting a leaked key must not stop reloads and restarts, so a secret that cannot be read stays
 * revoked if it was. */
static void take_over(struct keyring *keyring, struct map *earlier, const struct secret_spec *spec)
{
    struct slice name = slice_of(spec->name);
    struct keyring_entry *entry = map_remove(earlier, name);
    if (entry && slice_equal(entry->spec->identity, spec->identity)) {
        entry_follow(entry, spec);
    } else {
        bool is_revoked = entry && entry->is_revoked;
        entry_free(entry);
        entry = entry_new(keyring, spec);
        entry->is_revoked = is_revoked;
    }
    map_put(&keyring->entries, name, entry);
    entry_read(entry, false);
    if (!keyring->is_running && entry->state == SECRET_UNAVAILABLE) {
        entry->is_revoked = revocations_have_name(&keyring->revocations, spec->name);
        entry_settle(entry);
    }
}

void keyring_reconfigure(struct keyring *keyring, const struct config *config)
{
    struct map earlier = keyring->entries;
    keyring->entries = (struct map){0};
    keyring->config = config;
    if (config->vault.login)
        take_over(keyring, &earlier, config->vault.login);
    for (size_t i = 0; i < config->secret_count; i++)
        take_over(keyring, &earlier, &config->secrets[i]);
    map_free(&earlier, release);
    update_proxy_login(keyring);
    if (keyring->is_running)
        keyring_start(keyring);
}

bool keyring_open(struct keyring *keyring, const struct fetcher_settings *settings,
                  struct error *error)
{
    json_set_alloc_funcs(malloc, wipe_and_free); /* keys and tokens come as JSON */
    fetcher_init(&keyring->fetcher, keyring->loop, settings);
    if (!revocations_read(&keyring->revocations, keyring->config->state_dir, error))
        return false;
    keyring_reconfigure(keyring, keyring->config);
    return true;
}

void keyring_stop(struct keyring *keyring)
{
    keyring->is_running = false;
    task_cancel(&keyring->step);
    deadline_clear(&keyring->tick);
    map_free(&keyring->entries, release);
}

void keyring_free(struct keyring *keyring)
{
    rotations_free(&keyring->rotations);
    revocations_free(&keyring->revocations);
    fetcher_free(&keyring->fetcher);
}

/* `live` has the values of pipes, which cannot be read again; without one they are taken on trust.
 */
static bool try_sources(const struct secret_spec *spec, const struct keyring *keyring,
                        const struct keyring_entry *live, bool *is_short, struct error *error)
{
    struct guarded values[PART_COUNT] = {0};
    struct material material = {0};
    bool ok = true;
    bool is_whole = true;
    for (size_t i = 0; ok && i < PART_COUNT; i++) {
        const struct source *source = &spec->parts[i];
        bool is_pipe = source_stamp(source).is_pipe;
        if (is_pipe && keyring && !(live && live->feeds[i].has_value))
            ok = FAIL(error, "a pipe is read only at the start");
        else if (source_is_slow(source) || is_pipe)
            is_whole = false;
        else if (source->kind)
            ok = source_read(source, &values[i], error);
        material.parts[i] = guarded_view(&values[i]);
    }
    ok = ok && (!is_whole || material_check(spec, &material, &(time_t){0}, error));
    *is_short =
        ok && is_whole && spec->kind == SECRET_PLAIN && values[PART_MAIN].len < SHORT_VALUE_LEN;
    for (size_t i = 0; i < PART_COUNT; i++)
        guarded_wipe(&values[i]);
    return ok || FAIL_CONTEXT(error, "secret %s", spec->name);
}

bool secret_try(const struct secret_spec *spec, bool *is_short, struct error *error)
{
    return try_sources(spec, NULL, NULL, is_short, error);
}

bool keyring_can_read(struct keyring *keyring, const struct secret_spec *spec, struct error *error)
{
    struct keyring_entry *entry = keyring_find(keyring, slice_of(spec->name));
    if (entry && entry->spec == spec && entry->state != SECRET_READY) {
        for (size_t i = 0; i < PART_COUNT; i++)
            if (entry->feeds[i].source && !source_is_slow(entry->feeds[i].source))
                feed_read(&entry->feeds[i], !keyring->is_running);
        entry_settle(entry);
        update_proxy_login(keyring);
    }
    if (entry && (entry->is_revoked || (entry->spec == spec && entry->is_valid)))
        return true;
    if (entry && entry->spec == spec && !keyring->is_running && entry->state == SECRET_UNAVAILABLE)
        return FAIL(error, "secret %s: %s", spec->name, entry->problem.text);

    bool is_same = entry && slice_equal(entry->spec->identity, spec->identity);
    return try_sources(spec, keyring, is_same ? entry : NULL, &(bool){0}, error);
}

bool keyring_revoke(struct keyring *keyring, struct keyring_entry *entry, struct error *error)
{
    bool ok = revocations_add(&keyring->revocations, &entry->digest, entry->spec->name, error);
    map_each(item, &keyring->entries)
        entry_apply_revocations(item->value);
    update_proxy_login(keyring);
    return ok;
}
