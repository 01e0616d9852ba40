#include "base/map.h"

#include <stdlib.h>

#include "base/alloc.h"

uint64_t map_hash(struct slice key)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < key.len; i++)
        hash = map_hash_more(hash, key.data[i]);
    return hash;
}

static size_t bucket_of(const struct map *map, uint64_t hash)
{
    return (hash ^ hash >> 32) & (map->bucket_count - 1);
}

/* The link that points to the key's entry, or the NULL link at the end of its bucket. */
static struct map_entry **find(const struct map *map, struct slice key, uint64_t hash)
{
    struct map_entry **link = &map->buckets[bucket_of(map, hash)];
    for (; *link; link = &(*link)->next)
        if ((*link)->hash == hash && slice_equal(slice_make((*link)->key, (*link)->key_len), key))
            break;
    return link;
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->bucket_count = size_max(8, 2 * old.bucket_count);
    map->buckets = alloc_zeroed(map->bucket_count * sizeof(struct map_entry *));

    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct map_entry *entry = old.buckets[i], *next; entry; entry = next) {
            struct map_entry **bucket = &map->buckets[bucket_of(map, entry->hash)];
            next = entry->next;
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    free(old.buckets);
}

void *map_get(const struct map *map, struct slice key)
{
    const struct map_entry *entry = map->count ? *find(map, key, map_hash(key)) : NULL;
    return entry ? entry->value : NULL;
}

void map_put(struct map *map, struct slice key, void *value)
{
    assert(value);
    if (map->count == map->bucket_count)
        grow(map);

    uint64_t hash = map_hash(key);
    struct map_entry **link = find(map, key, hash);
    if (!*link) {
        *link = alloc_zeroed(sizeof **link + key.len);
        (*link)->hash = hash;
        (*link)->key_len = key.len;
        if (key.len)
            memcpy((*link)->key, key.data, key.len);
        map->count++;
    }
    (*link)->value = value;
}

void *map_remove(struct map *map, struct slice key)
{
    struct map_entry **link = map->count ? find(map, key, map_hash(key)) : NULL;
    if (!link || !*link)
        return NULL;

    struct map_entry *entry = *link;
    void *value = entry->value;
    *link = entry->next;
    map->count--;
    free(entry);
    return value;
}

const struct map_entry *map_next(const struct map *map, const struct map_entry *entry)
{
    if (entry && entry->next)
        return entry->next;
    for (size_t i = entry ? bucket_of(map, entry->hash) + 1 : 0; i < map->bucket_count; i++)
        if (map->buckets[i])
            return map->buckets[i];
    return NULL;
}

void map_free(struct map *map, void (*release)(void *value))
{
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (struct map_entry *entry = map->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            if (release)
                release(entry->value);
            free(entry);
        }
    }
    free(map->buckets);
    *map = (struct map){0};
}
