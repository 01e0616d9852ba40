/* What the files behind diff.h share.
 *
 * A comparison looks for whatever `new` permits and `old` does not. Narrowings are found by running
 * it in reverse. There are endless requests, but the rules can tell only so many apart:
 *
 *   diff_hosts.c     picks one destination for each class of names, schemes and ports
 *   diff_site.c      for one destination and each class of methods, finds the paths that each
 *                    policy allows, as a set of the classes that diff_paths.c tells apart
 *   diff_requests.c  compares those sets, and what narrows and is stripped
 *   diff_grants.c    compares credentials and networks
 *
 * The sets prove that nothing is wider. That something is wider is shown by an example, on which
 * the judge itself is asked. Where there is neither, the finding is unsure. */
#pragma once

#include "rules/diff.h"
#include "rules/diff_paths.h"
#include "rules/judge.h"

struct example {
    const char *method, *url; /* both NULL if there is none */
};

struct finding {
    const char *kind, *summary;
    struct example example;
    bool is_unsure;
};

void diff_add(struct diff *diff, bool is_wider, const char *subject, const struct finding *finding);

/* What a comparison shares with those that `narrow_to` leads it to. */
struct inquiry {
    struct budget budget;
    bool is_reversed; /* `old` is the later policy, so what is found is worded as a loss */
    struct pair *pairs;
    unsigned depth;
    struct arena arena;
};

struct comparison {
    struct inquiry *inquiry;
    struct stance old, new;
    bool wants_all; /* or else it ends at the first sure finding */

    struct words unstripped; /* headers that only `old` strips, until a request shows it */
    struct finding *findings[DIFF_LISTED_MAX];
    size_t finding_count;
    bool has_sure_finding, is_cut;
};

/* Start with only the first four fields set. The findings live in the inquiry's arena. */
void comparison_run(struct comparison *c);

/* The finding that best shows it to be wider, or NULL if it is not. */
const struct finding *comparison_best(const struct comparison *c);

bool comparison_spend(struct comparison *c, size_t steps);

/* Whether more work would be of no use. */
bool comparison_is_over(const struct comparison *c);

/* Records a finding; those with one summary count as one. A NULL `example` makes it unsure. */
PRINTF_LIKE(4, 5)
void comparison_note(struct comparison *c, const char *kind, const struct example *example,
                     const char *format, ...);

/* What to put before a verb for something that only `new` does, and that only `old` does. */
const char *comparison_gained(const struct comparison *c);
const char *comparison_lost(const struct comparison *c);

void comparison_note_mode(struct comparison *c, const struct example *example);

/* Whether `new` removes from every request the header `name`, or all with a prefix and '*'. */
bool comparison_new_strips(struct comparison *c, struct slice name);

/* Compares the policies that are in force once each has narrowed to the name given for it, which
 * may be empty. Returns what is wider then, or NULL. */
const struct finding *comparison_look_ahead(struct comparison *c, struct slice old_target,
                                            struct slice new_target);

/* The rules of one policy whose patterns match a name, whatever their scheme and port. */
struct host_rules {
    const struct rule **items;
    size_t count;
    const struct binding *bindings;
};

/* If this says no, `new` may still be no wider for the name. */
bool is_plainly_no_wider(struct comparison *c, const struct host_rules *old,
                         const struct host_rules *new);

void compare_hosts(struct comparison *c);
void compare_site(struct comparison *c, const struct destination *to, const struct host_rules *old,
                  const struct host_rules *new);

/* binding_sends_within(), paid for. */
bool bindings_send_alike(struct comparison *c, const struct binding *old,
                         const struct binding *new);

/* Appends a `struct address` for each place where one of the networks starts or has just ended.
 * From one such place to the next, all addresses are in the same networks. */
void networks_add_edges(struct networks networks, struct buffer *edges);
