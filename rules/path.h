/* Path patterns, and the several things that one request path can mean.
 *
 * Origins, and the proxies in front of them, decode escapes, turn '\' into '/', drop ";x" and merge
 * slashes, in any order and any number of times. Each possible result is a reading. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum {
    PATH_READINGS_MAX = 48
};

struct path_readings {
    /* Some reading has a dot segment, or there are too many to list: it could mean any path. */
    bool is_unbounded;
    size_t count;
    struct slice items[PATH_READINGS_MAX];
};

/* The readings borrow `path` and `arena`. A path with one reading allocates nothing. */
void path_read(struct path_readings *out, struct slice path, struct arena *arena);

struct path_pattern {
    struct slice text;     /* with whatever a URL cannot hold escaped */
    struct slice forms[3]; /* `text`, and its partly and fully decoded spellings */
    size_t form_count;
};

MUST_CHECK bool path_pattern_parse(struct path_pattern *out, struct slice text, struct arena *arena,
                                   struct error *error);

/* A loose match, as for a deny, also ignores case and a final slash. */
bool path_pattern_matches(const struct path_pattern *pattern, struct slice reading, bool loosely);

/* The part of a form that every path which matches it, even loosely, has segments for. */
struct slice path_form_stem(struct slice form);

/* Takes "/segment" off `*path`, which is not empty, and returns the segment. */
struct slice path_take_segment(struct slice *path);

/* Whether some path matches both. */
bool path_patterns_overlap(const struct path_pattern *a, const struct path_pattern *b);

/* Whether every path that matches `inner` matches `outer`. It errs towards no. */
bool path_pattern_includes(const struct path_pattern *outer, const struct path_pattern *inner);
