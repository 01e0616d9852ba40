/* Typed reading of libconfig's tree, for the files in rules/ that give it meaning.
 *
 * A reader keeps the first error and ignores the rest, and after an error every call returns
 * something harmless. So a group is read from top to bottom, and `failed` is tested only before a
 * value is relied on. A NULL setting stands for one that is absent. */
#pragma once

#include <jansson.h>
#include <libconfig.h>

#include "rules/policy.h"

typedef const config_setting_t *setting;

/* For a tree that was JSON: the field that each "line" stands for. */
struct fields_by_line {
    const char **names;
    size_t count;
    const char *blamed; /* by the first error */
    struct arena *arena;
};

struct reader {
    struct arena *arena; /* holds the strings and lists that are returned */
    struct error *error;
    bool failed;
    unsigned line;               /* of the error */
    struct fields_by_line *json; /* NULL for a file */
};

/* Records "LINE: message", if it is the first error. For JSON it is the message alone. */
PRINTF_LIKE(3, 4)
void reader_fail_at(struct reader *reader, unsigned line, const char *format, ...);
#define reader_fail(reader, at, ...) reader_fail_at(reader, setting_line(at), __VA_ARGS__)

/* How a message refers to another setting: "line 12", or its field. */
const char *reader_place(struct reader *reader, unsigned line);

/* Makes the empty `tree` say what the object `json` does, for a reader whose `json` is empty. A
 * member that is null is absent, unless that would grant more. */
void setting_from_json(struct reader *reader, config_t *tree, json_t *json);

/* The other way round. */
json_t *setting_to_json(struct reader *reader, setting s);

unsigned setting_line(setting s);
setting setting_member(setting group, const char *key);
setting setting_require(struct reader *reader, setting group, const char *key);

/* Checks that `s` is a group, and that its keys are among the space-separated `keys`. With NULL
 * for `keys`, the user chooses them, and they must be names. */
void setting_check_group(struct reader *reader, setting s, const char *keys);

/* The members of a group. */
size_t setting_member_count(setting group);

/* The items of a list. A lone value counts as a list of one. */
size_t setting_item_count(setting list);
setting setting_item(setting list, size_t index);
setting setting_member_at(setting group, size_t index);

/* Without surrounding spaces, not empty, and free of control characters. Absent gives "". */
struct slice setting_word(struct reader *reader, setting s);
/* As written, and possibly empty, but free of control characters. */
struct slice setting_text(struct reader *reader, setting s);
struct words setting_words(struct reader *reader, setting list);
struct networks setting_networks(struct reader *reader, setting list);
/* A deny leaves a scheme or port that was not written as zero; any other gets the default. */
struct host_pattern setting_host(struct reader *reader, setting s, bool is_deny);
bool setting_bool(struct reader *reader, setting s);
unsigned setting_number(struct reader *reader, setting s, unsigned min, unsigned max,
                        unsigned fallback);
/* A string such as "30s", in milliseconds. The first gives 0 for any other. */
uint64_t duration_parse(struct slice text);
uint64_t setting_duration(struct reader *reader, setting s, uint64_t fallback);

/* A string such as "10GiB", in bytes. Absent gives 0. */
uint64_t setting_size(struct reader *reader, setting s);

/* Compiles one group of `policies` into an arena of its own; NULL if the reader has failed. What it
 * names outside itself is for the caller to check. */
struct policy *policy_read(struct reader *outer, setting group, struct slice name);

/* The keys `repositories` and `permissions` of a group. */
struct grant grant_read(struct reader *reader, setting group);

/* Finds the nearest valid spelling of a word that was not understood. */
struct spelling {
    struct slice typed, nearest;
    size_t distance;
};

void spelling_consider(struct spelling *spelling, struct slice candidate);

/* Records "unknown WHAT "typed"; did you mean "nearest"?". */
void reader_fail_unknown(struct reader *reader, unsigned line, const char *what,
                         const struct spelling *spelling);

/* Whether `name` can be an environment variable's. */
bool is_variable_name(struct slice name);
