#include "fleet/shelf.h"

#include <stdlib.h>

#include "base/alloc.h"

static void release(void *value)
{
    struct item *item = value;
    if (item) {
        json_decref(item->json);
        policy_free(item->policy);
    }
    free(item);
}

static struct slice name_of(const struct etcd_pair *pair, const char *prefix)
{
    return slice_skip(pair->key, size_min(strlen(prefix), pair->key.len));
}

static json_t *parse(struct slice value)
{
    json_t *json =
        value.len ? json_loadb(value.data, value.len, JSON_REJECT_DUPLICATES, NULL) : NULL;
    if (json_integer_value(json_object_get(json, "v")) == FLEET_FORMAT_VERSION)
        return json;
    json_decref(json);
    return NULL;
}

void shelf_update(struct shelf *shelf, const char *prefix, struct etcd_found found)
{
    for (const struct etcd_pair *pair = found.pairs; pair && pair < found.pairs + found.count;
         pair++) {
        /* An etcd that was restored from a backup gives out its revisions again. */
        struct slice name = name_of(pair, prefix);
        struct item *old = shelf_get(shelf, name);
        uint64_t hash = map_hash(pair->value);
        if (old && old->created == pair->created && old->revision == pair->revision &&
            old->hash == hash)
            continue;

        struct item *item = NEW(struct item);
        *item = (struct item){++shelf->serial, pair->created, pair->revision, parse(pair->value),
                              .hash = hash};
        map_put(&shelf->items, name, item);
        release(old);
    }
}

bool shelf_trim(struct shelf *shelf, const char *prefix, struct etcd_found listing)
{
    bool is_current = true;
    shelf->listing++;
    for (size_t i = 0; i < listing.count; i++) {
        struct item *item = shelf_get(shelf, name_of(&listing.pairs[i], prefix));
        if (item && item->revision == listing.pairs[i].revision)
            item->listing = shelf->listing;
        else
            is_current = false;
    }
    if (!is_current)
        return false;

    for (const struct map_entry *at = map_next(&shelf->items, NULL), *next; at; at = next) {
        next = map_next(&shelf->items, at);
        if (((struct item *)at->value)->listing != shelf->listing) {
            release(map_remove(&shelf->items, shelf_name(at)));
            shelf->serial++;
        }
    }
    return true;
}

void shelf_free(struct shelf *shelf)
{
    map_free(&shelf->items, release);
}
