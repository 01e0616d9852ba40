/* A hash map from bytes to pointers. It copies keys and does not own values. The zero value is
 * empty. The hash is not keyed, so a map whose keys a peer chooses must be kept small. */
#pragma once

#include "base/slice.h"

struct map_entry {
    struct map_entry *next;
    void *value;
    uint64_t hash;
    size_t key_len;
    char key[];
};

struct map {
    struct map_entry **buckets;
    size_t bucket_count, count;
};

/* The bytes of a padding-free object, as a key. */
#define MAP_KEY(object) slice_make(&(object), sizeof(object))

/* FNV-1a. Its values are stable, and guests' DNS answers depend on that. */
uint64_t map_hash(struct slice key);

/* The hash of a key that is one byte longer. */
static inline uint64_t map_hash_more(uint64_t hash, char byte)
{
    return (hash ^ (unsigned char)byte) * 0x100000001b3;
}

/* NULL if the key is absent. */
void *map_get(const struct map *map, struct slice key);

/* Adds or replaces. `value` is not NULL. */
void map_put(struct map *map, struct slice key, void *value);

/* Returns the value that was removed, or NULL. */
void *map_remove(struct map *map, struct slice key);

/* The entry that follows `entry`, in no useful order. NULL starts and ends the walk. */
const struct map_entry *map_next(const struct map *map, const struct map_entry *entry);

/* The body must not add or remove entries. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name being declared
#define map_each(name, map) for (const struct map_entry *name = NULL; (name = map_next(map, name));)

/* Passes each value to `release`, unless that is NULL. Leaves the map empty and usable. */
void map_free(struct map *map, void (*release)(void *value));
