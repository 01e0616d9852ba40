#include "fleet/keys.h"

#include "base/file.h"

#define FILE_SIZE_MAX MIB

static bool load_tls(struct fleet_keys *keys, const struct fleet_settings *settings,
                     struct error *error)
{
    struct buffer roots = {0};
    keys->tls = tls_mutual_context_of_files(
        tls_mutual_client_context,
        (struct tls_files){settings->certificate, settings->key, settings->ca}, &roots, error);
    keys->ca = digest_of(buffer_view(&roots));
    buffer_free(&roots);
    return keys->tls || FAIL_CONTEXT(error, "fleet");
}

static bool add_sealing_key(struct buffer *all, const char *path, struct error *error)
{
    struct buffer text = SECRET_BUFFER;
    struct sealing_key *key = (void *)buffer_reserve(all, sizeof *key);
    bool ok =
        file_read(path, FILE_SIZE_MAX, &text, error) &&
        (sealing_key_derive(key, buffer_view(&text), error) || FAIL_CONTEXT(error, "%s", path));
    buffer_commit(all, sizeof *key);
    buffer_free(&text);
    return ok || FAIL_CONTEXT(error, "fleet.sealing_key");
}

bool fleet_keys_load(struct fleet_keys *keys, const struct fleet_settings *settings,
                     struct error *error)
{
    if (!settings->member_count)
        return true;
    struct buffer all = SECRET_BUFFER;
    bool ok = load_tls(keys, settings, error);
    for (size_t i = 0; ok && i < settings->sealing_keys.count; i++)
        ok = add_sealing_key(&all, settings->sealing_keys.items[i].data, error);
    if (ok)
        guarded_set(&keys->sealing, buffer_view(&all));
    buffer_free(&all);
    return ok;
}

void fleet_keys_free(struct fleet_keys *keys)
{
    tls_context_free(keys->tls);
    keys->tls = NULL;
    guarded_wipe(&keys->sealing);
}

const char *fleet_keys_seal(const struct fleet_keys *keys, const struct ca *ca, const char *id,
                            struct arena *arena)
{
    struct buffer text = {0};
    ca_seal(ca, (const void *)keys->sealing.data, slice_of(id), &text);
    const char *sealed = arena_copy(arena, buffer_view(&text)).data;
    buffer_free(&text);
    return sealed;
}

struct ca *fleet_keys_unseal(const struct fleet_keys *keys, const char *sealed, const char *id,
                             bool *is_stale, struct error *error)
{
    const struct sealing_key *all = (const void *)keys->sealing.data;
    for (size_t i = 0; i < keys->sealing.len / sizeof *all; i++) {
        struct ca *ca = ca_unseal(slice_of(sealed), &all[i], slice_of(id));
        *is_stale = i > 0;
        if (ca)
            return ca;
    }
    error_set(error,
              "its CA is damaged, or was sealed with a key that is not in fleet.sealing_key");
    return NULL;
}
