/* The TCP ports on a guest that others may open. */
#pragma once

#include <jansson.h>

#include "rules/address.h"

enum {
    OPENINGS_MAX = 64
};

/* One source, and one port. */
struct opening {
    bool is_from_host; /* the gateway's own; otherwise `from`, across the uplink */
    struct network from;
    uint16_t port;
};

struct openings {
    struct opening *items;
    size_t count;
};

/* Whether one of them lets in all that `wanted` would. A single caller is a network of one. */
bool openings_cover(struct openings openings, const struct opening *wanted);

/* "host", or the range. */
struct address_text opening_source(const struct opening *opening);

/* As the configuration's `inbound` has them. */
json_t *openings_json(struct openings openings);
