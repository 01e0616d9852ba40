/* From the paths that a guest sent to the tightest patterns that allow them. */
#pragma once

#include "rules/policy.h"

enum path_fit {
    FIT_EXACT,
    FIT_STARRED, /* it has a '*' beside other text, which a pattern can only have as a wildcard */
    FIT_NONE,    /* only a whole folder or host would cover it: a dot segment, or a lone '*' */
};

struct sample {
    struct slice path;
    bool is_cut;     /* it may go on past what was logged */
    bool may_deepen; /* and if so, through more segments */
};

enum path_fit patterns_fit(const struct sample *sample);

/* Whether `pattern`, which is wider than the path of the sample at `index`, may stand for it. */
typedef bool patterns_consent(void *context, size_t index, struct slice pattern);

/* Gives sorted patterns, in `arena`, that match each sample under every reading. No sample is
 * FIT_NONE. A segment becomes a wildcard only where it is one of several ids, or of a crowd. */
void patterns_draft(struct scope *out, const struct sample *samples, size_t count,
                    patterns_consent *consents, void *context, struct arena *arena);
