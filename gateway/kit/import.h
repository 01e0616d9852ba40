/* What the importer's files share. As with the configuration's reader, the first error is kept,
 * every call after it returns something harmless, and a NULL node stands for one that is absent. */
#pragma once

#include "kit/document.h"
#include "rules/policy.h"

enum {
    PHASE_COUNT = 2
};

/* One of a kit's phases, on its way to being a policy. */
struct phase {
    const char *name;
    struct buffer allow, deny, credentials; /* the items of each list, as configuration */
    struct map allowed;    /* the kit's own allow patterns, imported or not, without their ports */
    bool allows_all_hosts; /* with no bound */
    struct policy *rules;  /* `allow` and `deny`, once all are read */
    struct map services, bound_hosts;
};

struct import {
    struct phase phases[PHASE_COUNT];
    const struct node *args;
    struct buffer secrets; /* the members of that group, as configuration */
    struct map secret_names;
    size_t work; /* see kit_spend() */

    struct buffer *warnings;
    struct map warned;
    struct error *error;
    bool failed;
    struct arena arena;
};

/* The arguments for "%.*s", cut short enough for a message. */
#define SHOWN(text) SLICE_ARG(slice_first(text, 100))

/* Both make what they are given printable. A warning is given once, for the first line to earn it.
 */
PRINTF_LIKE(3, 4)
void kit_fail(struct import *import, const struct node *at, const char *format, ...);
PRINTF_LIKE(3, 4)
void kit_warn(struct import *import, const struct node *at, const char *format, ...);

/* Counts bytes that are about to be made, and fails past a bound, since lists multiply each other.
 */
bool kit_spend(struct import *import, const struct node *at, size_t bytes);

/* The member, if it is there and of that kind. Null is absent, and another kind is an error. */
const struct node *kit_field(struct import *import, const struct node *map, const char *key,
                             enum node_kind kind);
const struct node *kit_require(struct import *import, const struct node *map, const char *key,
                               enum node_kind kind);

/* Checks that `node` is a map, and that its keys are among the space-separated `keys`. */
void kit_check_keys(struct import *import, const struct node *node, const char *keys);

/* A scalar, followed by a NUL, with the defaults of the kit's arguments put in. A reference with no
 * default stays as it is, which no host, path or name may hold. */
struct slice kit_text(struct import *import, const struct node *node);

/* Compiles the body of a policy. If that fails, `*problem` says why. */
struct policy *kit_compile(struct import *import, struct slice body, const char **problem);

/* Each reads the `config` of one capability. Credentials need each phase's `rules`. */
void kit_read_network(struct import *import, const struct node *config, unsigned version);
void kit_read_credential(struct import *import, const struct node *config, unsigned version);

/* Whether the kit's own allow list for the phase has a pattern for `host`, on any port. */
bool kit_allows(struct import *import, const struct phase *phase, struct slice host);
