/* What each kind of secret makes of its sources' values. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "rules/secret.h"

/* It borrows the values. One that the secret lacks is empty. */
struct material {
    struct slice parts[PART_COUNT];
};

/* Whether it can be used. `*expires` is when it ceases to be, or 0. */
MUST_CHECK bool material_check(const struct secret_spec *spec, const struct material *material,
                               time_t *expires, struct error *error);

/* Appends the key for one scope. The material has been checked. */
void material_derive_aws_key(const struct material *material, struct slice scope,
                             struct buffer *out);

/* It borrows `json`, which is the caller's to release, and `arena`. */
struct google_key {
    json_t *json;
    const char *account, *key_id;
    struct slice private_key;
    struct service_url endpoint;
    const char *audience;
};

MUST_CHECK bool material_read_google_key(struct google_key *key, const struct secret_spec *spec,
                                         struct slice document, struct arena *arena,
                                         struct error *error);

/* RFC 3339. 0 if it is not that. */
time_t parse_timestamp(const char *text);
