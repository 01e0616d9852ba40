#include "fleet/entries.h"

#include <stdlib.h>

#define MALFORMED "is malformed, or was written by a later version of Postern"

const char *entry_key(struct arena *arena, const char *prefix, const char *folder,
                      const char *gateway, const char *name)
{
    return arena_printf(arena, "%s%s/%s%s%s", prefix, folder, gateway ? gateway : "",
                        gateway ? "/" : "", name);
}

void entry_put(struct txn *txn, const char *key, json_t *json, int64_t lease)
{
    json_object_set_new(json, "v", json_integer(FLEET_FORMAT_VERSION));
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        abort(); /* out of memory; see alloc.h */
    txn_put(txn, key, slice_of(text), lease);
    free(text);
    json_decref(json);
}

/* The name goes to workers and into records, so it must be one that a file could have. */
static bool is_policy_name(struct slice name)
{
    return sandbox_id_is_valid(name) && ascii_is_letter(name.data[0]) && slice_is_word(name, "_-");
}

static bool compile(struct item *item, struct slice name, struct error *error)
{
    int version = 0;
    const char *text = NULL;
    if (!is_policy_name(name))
        return FAIL(error, "its key in etcd is not a policy's name");
    if (!item->json || json_unpack(item->json, "{s:i, s:s !}", "v", &version, "text", &text) != 0)
        return FAIL(error, "its entry in etcd " MALFORMED);
    item->policy = policy_parse(name, slice_of(text), error);
    return item->policy || FAIL_CONTEXT(error, "its text in etcd is not a policy");
}

void entries_fill_catalog(struct shelf *policies, struct catalog *catalog)
{
    map_each(at, &policies->items) {
        struct item *item = at->value;
        struct refusal refusal = {0};
        if (item->policy || compile(item, shelf_name(at), &refusal.error))
            catalog_add(catalog, item->policy);
        else
            catalog_refuse(catalog, shelf_name(at), &refusal);
    }
}

bool entries_read_placement(struct placement *out, const struct item *assigned,
                            const struct item *narrowed, struct error *error)
{
    int version = 0;
    *out = (struct placement){0};
    const char *to = NULL;
    if (narrowed && narrowed->json &&
        json_unpack(narrowed->json, "{s:i, s:s !}", "v", &version, "to", &to) == 0 &&
        is_policy_name(slice_of(to)))
        out->narrowed_to = to;
    bool is_whole =
        assigned->json && json_unpack(assigned->json, "{s:i, s:s, s:o !}", "v", &version, "ca",
                                      &out->sealed_ca, "definition", &out->definition) == 0;
    if (!is_whole)
        return FAIL(error, "its entry in etcd " MALFORMED);
    return !narrowed || out->narrowed_to ||
           FAIL(error, "the entry in etcd for its narrowing " MALFORMED);
}
