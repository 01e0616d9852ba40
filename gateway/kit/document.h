/* One YAML document as a tree, with aliases and merge keys resolved.
 *
 * An alias shares its anchor's node, and counts at its full size towards a bound. So a reader can
 * walk the tree without fear of cycles, depth or a blow-up. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum node_kind {
    NODE_NULL,
    NODE_TEXT, /* any other scalar, as written */
    NODE_LIST,
    NODE_MAP
};

struct node {
    enum node_kind kind;
    unsigned line;
    struct slice text;         /* may hold any character, NUL too; a NUL follows it */
    const struct node **items; /* of a list, or a map's values */
    const struct node **keys;  /* of a map: distinct, and NODE_TEXT */
    size_t count;
    size_t weight; /* about the bytes that it would take with its aliases written out */
    bool is_merge_key;
};

/* The tree lives in `arena`. Errors start with the line. */
const struct node *document_parse(struct slice text, struct arena *arena, struct error *error);

/* The value of `key`, or NULL, also if `map` is NULL or no map. */
const struct node *node_member(const struct node *map, const char *key);
