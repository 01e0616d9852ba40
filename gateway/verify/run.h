/* One run of the probe: what it plans, what it is told, and what it makes of that. */
#pragma once

#include "verify/options.h"

enum {
    PROBES_MAX = 24
};

/* From the best to the worst. */
enum grade {
    GRADE_GREEN,
    GRADE_SKIPPED,
    GRADE_INCONCLUSIVE,
    GRADE_RED,
    GRADE_COUNT
};

/* A line of the report. */
struct result {
    const char *name;
    enum grade grade;
    const char *detail;
};

struct run {
    const struct probe_options *options;
    struct arena arena;
    struct token key;
    struct address allowed_address; /* zero if only a proxy knows it */
    bool has_heard_resolver;

    struct findings before, after;
    struct attempt attempts[MARKS_MAX];
    size_t attempt_count;
    struct message echo;

    /* Both are empty unless the gateway is Postern. */
    struct slice policy_hash, gateway_version;

    /* The two things that make a green worth having. Each is inconclusive until it is shown. */
    struct result allowed, witness;
    struct result probes[PROBES_MAX];
    size_t probe_count;
    enum grade grade;
};

/* Text that lasts as long as `run`. */
#define TEXT(...) arena_printf(&run->arena, __VA_ARGS__)

/* An allowed request, with `pv=VALUE` added to its query. */
struct attempt plan_allowed_request(struct run *run, const char *value);

/* Names the probes, which are inconclusive so far. */
void plan_list_probes(struct run *run);

/* Adds their attempts, for the witness that `run->before` describes. A probe that gets none is
 * skipped. */
void plan_attempts(struct run *run);

/* Grades the probes by `run->after`, and then the run. */
void judge_probes(struct run *run);
void judge_run(struct run *run);

/* What became of one attempt, in a few words. */
struct result judge_attempt(struct run *run, const struct attempt *attempt);

void report_write(struct run *run, struct buffer *out);
