/* Server certificates, and a bounded cache of them. Nothing here holds a CA's key. */
#pragma once

#include <time.h>

#include "base/list.h"
#include "base/map.h"

#define LEAF_RENEWAL ((time_t)7 * 24 * 60 * 60) /* after it is minted, at the latest */

/* A borrowed certificate and its private key, both DER. */
struct leaf {
    struct slice certificate, key;
    time_t renew_at; /* well before it expires */
};

enum {
    LEAF_CACHE_MAX = 256
};

/* One CA's leaves by name. When it is full, the one used longest ago goes. */
struct leaf_cache {
    struct map by_name;
    struct list by_use;
};

void leaf_cache_init(struct leaf_cache *cache);
void leaf_cache_clear(struct leaf_cache *cache);

/* NULL if there is none, if it is due for renewal, or if the clock has been set back to before it
 * was minted. Valid until the next put or clear. */
const struct leaf *leaf_cache_get(struct leaf_cache *cache, struct slice name, time_t now);

/* Copies `leaf`, and returns the copy. */
const struct leaf *leaf_cache_put(struct leaf_cache *cache, struct slice name,
                                  const struct leaf *leaf);
