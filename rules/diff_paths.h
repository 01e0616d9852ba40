/* Sorts all the readings that a path could have into finitely many classes, such that some given
 * patterns cannot tell two of one class apart. Questions about patterns then become arithmetic on
 * sets of classes. */
#pragma once

#include "rules/diff_budget.h"
#include "rules/policy.h"

/* Two requests' paths that match no pattern, and have no other reading. */
enum {
    CLASS_UNBOUNDED, /* it could mean any path */
    CLASS_ASTERISK,  /* the target of "OPTIONS *" */
    CLASS_FIRST_PATH /* from here on, those with the plainest members come first */
};

struct path_class {
    const struct path_state *member;
    struct slice stem; /* every member starts with this, in which nothing can be read two ways */
    bool is_single;    /* `stem` is its only member */
};

/* Start with only the first two set. */
struct path_space {
    struct arena *arena; /* holds the classes and the sets */
    struct budget *budget;
    size_t size; /* of all that was allocated, which is bounded too */
    struct map globs;
    struct buffer tokens, classes;
    size_t class_count;
};

/* Adds the scope's patterns, as path_pattern_matches() would apply them. */
void path_space_add(struct path_space *space, const struct scope *scope, bool loosely);

/* Finds the classes, once all patterns are in. False if the budget ran out. */
MUST_CHECK bool path_space_divide(struct path_space *space);

void path_space_free(struct path_space *space);

/* Counts memory against the space's bound, past which the budget is gone. */
bool path_space_charge(struct path_space *space, size_t size);

const struct path_class *path_space_class(const struct path_space *space, size_t index);

/* Appends a short reading of the class, which need not be fit for a URL. */
void path_space_write_member(const struct path_space *space, size_t index, struct buffer *out);

/* Bit n stands for class n. */
struct path_set {
    uint64_t *words;
    size_t word_count;
};

#define NO_CLASS SIZE_MAX

struct path_set path_set_new(const struct path_space *space, struct arena *arena, bool is_full);
struct path_set path_set_copy(struct path_set set, struct arena *arena);

/* Adds the classes that match a pattern which the space was given. */
void path_set_add_pattern(struct path_set set, const struct path_space *space,
                          const struct path_pattern *pattern, bool loosely);

/* These change `set`. */
void path_set_put(struct path_set set, size_t index, bool is_member);
void path_set_add(struct path_set set, struct path_set other);
void path_set_keep(struct path_set set, struct path_set other);
void path_set_remove(struct path_set set, struct path_set other);

bool path_set_has(struct path_set set, size_t index);
bool path_set_is_within(struct path_set set, struct path_set other);

/* The first member that is not below `from`, or NO_CLASS. */
size_t path_set_next(struct path_set set, size_t from);

static inline bool path_set_is_empty(struct path_set set)
{
    return path_set_next(set, 0) == NO_CLASS;
}
