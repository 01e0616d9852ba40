/* A copy of the keys under one prefix, whose values are JSON objects with a version. */
#pragma once

#include <jansson.h>

#include "etcd/etcd.h"

enum {
    FLEET_FORMAT_VERSION = 1
};

/* It never changes: another takes its place. */
struct item {
    uint64_t serial; /* unique on its shelf */
    int64_t created, revision;
    json_t *json; /* NULL if it is malformed, or of another version */

    const struct policy *policy; /* kept for whoever compiles it */
    uint64_t hash, listing;
};

/* The zero value is empty. */
struct shelf {
    struct map items; /* by what follows the prefix */
    uint64_t serial;  /* grows with each change */
    uint64_t listing;
};

/* Adds these, each in the place of any with its name. */
void shelf_update(struct shelf *shelf, const char *prefix, struct etcd_found found);

/* Drops all that is not listed. False if the list shows that the rest is out of date. */
bool shelf_trim(struct shelf *shelf, const char *prefix, struct etcd_found listing);

static inline struct item *shelf_get(const struct shelf *shelf, struct slice name)
{
    return map_get(&shelf->items, name);
}

/* The name of an entry in `items`. */
static inline struct slice shelf_name(const struct map_entry *entry)
{
    return slice_make(entry->key, entry->key_len);
}

/* 0 for one that is absent. */
static inline int64_t item_revision(const struct item *item)
{
    return item ? item->revision : 0;
}

void shelf_free(struct shelf *shelf);
