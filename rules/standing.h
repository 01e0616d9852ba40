/* A sandbox as it stands under one configuration: where it sits, and which policy is in force.
 *
 * It follows from the sandbox's entry in the file, or from the definition that the API was given,
 * and from what it has narrowed to. It never changes; a change makes a new one. */
#pragma once

#include "rules/config.h"
#include "rules/objection.h"

#define INLINE_POLICY "(inline)"
#define CLOSED_POLICY "(closed)" /* allows nothing */

struct standing {
    struct sandbox_spec spec;    /* its `policy` is the one that was declared */
    const struct policy *policy; /* the one in force */
    const char *narrowed_to;     /* or NULL */
    const char *problem;         /* why the closed policy is in force, or NULL */

    json_t *definition; /* NULL for a sandbox of the file */
    uint64_t ttl_ms;    /* 0 for none */
    struct arena arena;
};

/* In each, `narrowed_to` may be NULL. This one borrows `spec`. */
struct standing *standing_of_entry(const struct config *config, const struct sandbox_spec *spec,
                                   const char *narrowed_to);

/* Holds the definition to the file's validator, and to the bounds that the file sets the API. */
struct standing *standing_of_definition(const struct config *config, const char *id,
                                        json_t *definition, const char *narrowed_to,
                                        struct objection *objection);

/* For a definition that does not fit: it is kept, but has no port and no grant. */
struct standing *standing_suspended(const char *id, json_t *definition, const char *narrowed_to,
                                    const char *problem);

/* Takes away all that one which has just been made grants, and leaves it its seat. */
void standing_close(struct standing *standing, const char *problem);

/* The same sandbox, with another narrowing or none. `config` is the one that it stands under. */
struct standing *standing_narrowed(const struct config *config, const struct standing *standing,
                                   const char *narrowed_to, struct objection *objection);

static inline bool standing_is_suspended(const struct standing *standing)
{
    return !standing->spec.policy;
}

/* Accepts NULL. */
void standing_free(struct standing *standing);
