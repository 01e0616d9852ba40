#include "ca/leaf.h"

#include <stdlib.h>

#include "base/alloc.h"

struct entry {
    struct node by_use;
    struct leaf leaf;
    struct slice name;
    size_t size;
    char bytes[];
};

void leaf_cache_init(struct leaf_cache *cache)
{
    cache->by_name = (struct map){0};
    list_init(&cache->by_use);
}

static void release(void *value)
{
    struct entry *entry = value;
    if (!entry)
        return;
    node_remove(&entry->by_use);
    explicit_bzero(entry->bytes, entry->size);
    free(entry);
}

void leaf_cache_clear(struct leaf_cache *cache)
{
    map_free(&cache->by_name, release);
}

const struct leaf *leaf_cache_get(struct leaf_cache *cache, struct slice name, time_t now)
{
    struct entry *entry = map_get(&cache->by_name, name);
    if (!entry || now >= entry->leaf.renew_at || now < entry->leaf.renew_at - LEAF_RENEWAL)
        return NULL;
    node_remove(&entry->by_use);
    list_append(&cache->by_use, &entry->by_use);
    return &entry->leaf;
}

static struct slice store(struct entry *entry, struct slice bytes)
{
    char *copy = memcpy(entry->bytes + entry->size, bytes.data, bytes.len);
    entry->size += bytes.len;
    return slice_make(copy, bytes.len);
}

const struct leaf *leaf_cache_put(struct leaf_cache *cache, struct slice name,
                                  const struct leaf *leaf)
{
    struct entry *entry =
        alloc_zeroed(sizeof *entry + name.len + leaf->certificate.len + leaf->key.len);
    entry->name = store(entry, name);
    entry->leaf.certificate = store(entry, leaf->certificate);
    entry->leaf.key = store(entry, leaf->key);
    entry->leaf.renew_at = leaf->renew_at;

    release(map_remove(&cache->by_name, name));
    if (cache->by_name.count == LEAF_CACHE_MAX) {
        const struct entry *oldest = CONTAINER_OF(cache->by_use.ring.next, struct entry, by_use);
        release(map_remove(&cache->by_name, oldest->name));
    }
    map_put(&cache->by_name, name, entry);
    list_append(&cache->by_use, &entry->by_use);
    return &entry->leaf;
}
