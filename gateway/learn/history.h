/* What one sandbox did, gathered from its audit records. Like requests count once. */
#pragma once

#include <jansson.h>

#include "rules/judge.h"

enum {
    LOGGED_PATH_MAX = 2048, /* a path of this length may have been longer */
    COMMENTS_MAX = 200,
};

/* Sentences for whoever reviews the draft, in printable ASCII, each once. */
struct comments {
    struct slice items[COMMENTS_MAX];
    size_t count, omitted;
    struct map seen;
    struct arena arena;
};

/* Adds "what: METHOD URL", or as much of that as `request` has, unless that is NULL. */
void comments_add(struct comments *comments, const char *what, const struct request *request);

/* A request, a raw connection or an unopened TLS connection that was allowed. */
struct use {
    struct request request; /* SCHEME_NONE if the record is too old to say */
    bool has_address;
    struct address address; /* where the first went */
    struct use *next;
};

/* The zero value is empty. */
struct history {
    size_t record_count;
    struct use *uses, *last_use;
    struct slice policy_name; /* in the last record that has one */
    struct comments warnings; /* on what was allowed */
    struct comments remarks;  /* on what was not */

    struct map uses_by_key, lookups;
    size_t size;
    struct arena arena;
};

/* Takes one of the sandbox's records. What it holds is not trusted. */
void history_add(struct history *history, const json_t *record);

/* After the last record: notes the names that were looked up and never used. */
void history_end(struct history *history);

void history_free(struct history *history);
